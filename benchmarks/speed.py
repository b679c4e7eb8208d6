"""Time cmst against its baselines, and print each ratio with its range.

Usage: python benchmarks/speed.py WORK [--thermal DIR --color DIR] [--only NAME ...]

The slow baselines take 90 minutes in all. Their results are cached in WORK, so that an interrupted
benchmark can resume. docs/speed.md explains each row.
"""

import argparse
from pathlib import Path
from pkgutil import resolve_name

import loky
from timing import BenchmarkConfig

BENCHMARKS = {
    "policy": "stylizing:measure_policy",
    "directory": "stylizing:measure_directory",
    "objects": "stylizing:measure_compositing",
    "start": "commands:measure_startup",
    "rerun": "commands:measure_rerun",
    "memory": "commands:measure_memory",
    "features": "features:measure_features",
    "search": "fitting:measure_search",
    "gan": "fitting:measure_gan",
    "grid": "detectors:measure_grid",
    "gpu": "on_gpu:measure_gpu_training",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path, help="a directory for runs and cached baselines")
    parser.add_argument("--thermal", type=Path, help="a labeled, paired thermal dataset")
    parser.add_argument("--color", type=Path, help="a labeled color dataset")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--timeout-scale", type=float, default=1, help="scales baseline timeouts")
    args = parser.parse_args()
    config = BenchmarkConfig(args.work.resolve(), args.thermal, args.color, args.timeout_scale)
    print(f"Cores: {loky.cpu_count()}\n\n| Work | Against | Result | Detail |\n|---|---|---|---|")
    for name in args.only:
        for row in resolve_name(BENCHMARKS[name])(config):
            print(row, flush=True)


if __name__ == "__main__":
    main()
