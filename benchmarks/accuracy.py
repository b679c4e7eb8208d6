"""Run the published study, and write its tables to docs/results/.

Usage: python benchmarks/accuracy.py DATASETS RUNS [--only PART ...] [--set KEY=VALUE ...]

DATASETS contains msrs, hit_uav, m3fd, bdd100k and coco. Finished jobs in RUNS are reused. Each
part's directory gets a study.yaml, with which `cmst run` repeats that part. Then run pages.py.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from cmst_utils.common.files import write_text
from cmst_utils.common.tables import to_csv
from cmst_utils.jobs.job import Job
from cmst_utils.params.load import PARAMS_FILE, PROVENANCE_FILE, load_params, parse_assignment
from cmst_utils.study import measures
from cmst_utils.study.grid import create_detection_table, create_trial, create_trials
from cmst_utils.study.study import Study
from cmst_utils.stylizers.registry import METHODS

RESULTS_DIRECTORY = Path(__file__).parents[1] / "docs" / "results"
METHOD = "mlst_object"
MIX = METHODS[METHOD].mix(16)
REFERENCE_METHODS = ["gray_inverted", "mlst_supervised"]
MAIN_METHODS = ["none", "mlst_object", *REFERENCE_METHODS, "mlst", "contrastive_gan"]
STYLIZERS = [name for name, method in METHODS.items() if method.stylizer and not method.augmenter]
PARTS: dict[str, dict[str, Any]] = {
    "msrs": {"methods": MAIN_METHODS},
    "msrs_same_mix": {"methods": REFERENCE_METHODS, "synthetic_per_batch": MIX},
    "msrs_64": {"methods": MAIN_METHODS[:2], "real_frames": 64},
    "msrs_all": {"methods": MAIN_METHODS[:2], "real_frames": "all", "seeds": 0},
    "hit_uav": {"methods": MAIN_METHODS[:4]},
    "msrs_others": {"methods": [name for name in METHODS if name not in MAIN_METHODS], "seeds": 0},
    "msrs_ablation": {"methods": "mlst_object"},
    "hit_uav_ablation": {"methods": "mlst_object"},
    "msrs_likeness": {"methods": STYLIZERS, "seeds": 0},
}
ABLATIONS: dict[str, dict[str, Any]] = {
    "nothing": {},
    "heat": {"heat": False, "extra_objects": 0, "decoys": 0, "real_share": 0},
    "background": {"background": False},
    "sensor": {"sensor": False},
    "sizes": {"match_sizes": False},
    "extra objects": {"extra_objects": 0, "real_share": 0},
    "decoys": {"decoys": 0},
}


Tables = dict[str, pd.DataFrame]
Plan = tuple[list[Job], Callable[[], Tables]]  # the jobs, and a function that tabulates them


def plan_detection(study: Study) -> Plan:
    trials = create_trials(study)

    def create_tables() -> Tables:
        finished = [trial for trial in trials if trial.val.is_finished and trial.test.is_finished]
        return {"detection": create_detection_table(study, finished)} if finished else {}

    return [job for trial in trials for job in (trial.val, trial.test)], create_tables


def plan_ablation(study: Study) -> Plan:
    """No test frame is scored."""
    jobs = {
        (name, seed): create_trial(study, METHOD, 16, MIX, seed, {METHOD: overrides}).val
        for name, overrides in ABLATIONS.items()
        for seed in study.params.seeds
    }

    def create_tables() -> Tables:
        finished = {key: job.result for key, job in jobs.items() if job.is_finished}
        rows = [
            {"dataset": study.params.name, "without": name, "seed": seed, **row}
            for (name, seed), row in finished.items()
        ]
        return {"ablation": pd.DataFrame(rows)} if len({name for name, _ in finished}) > 1 else {}

    return list(jobs.values()), create_tables


def plan_image_metrics(study: Study) -> Plan:
    rows = measures.create_fidelity_jobs(study)
    description_jobs = measures.create_description_jobs(study, study.methods)

    def create_tables() -> Tables:
        finished = {name: job for name, job in description_jobs.items() if job.is_finished}
        fidelity = measures.create_fidelity_table(
            study, [row for row in rows if row.job.is_finished]
        )
        if measures.REAL not in finished or fidelity.empty:
            return {}
        return {"fidelity": fidelity, "realism": measures.create_realism_table(study, finished)}

    return [*(row.job for row in rows), *description_jobs.values()], create_tables


PLANNERS = {
    "msrs_ablation": plan_ablation,
    "hit_uav_ablation": plan_ablation,
    "msrs_likeness": plan_image_metrics,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("datasets", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--set", nargs="+", default=[], type=parse_assignment)
    parser.add_argument("--no-run", action="store_true", help="only tabulate what is finished")
    args = parser.parse_args()
    data = args.datasets.resolve()
    runs = args.runs.resolve()
    jobs = []
    outputs = []
    for part in args.only:
        name = "hit_uav" if part.startswith("hit_uav") else "msrs"
        values = {"thermal": {"path": data / name}, "out_dir": runs / name, "real_frames": 16}
        values["color"] = {"path": [data / "bdd100k", data / "coco"]}
        if part == "msrs_likeness":
            values["cameras"] = {"m3fd": data / "m3fd"}
        study = Study(load_params(name, [values, PARTS[part], *args.set]))
        params_text = (study.directory / PARAMS_FILE).read_text()
        files = {
            "study.yaml": params_text.replace(str(data), "datasets").replace(str(runs), "runs"),
            PROVENANCE_FILE: (study.directory / PROVENANCE_FILE).read_text(),
        }
        part_jobs, create_tables = PLANNERS.get(part, plan_detection)(study)
        jobs += part_jobs
        outputs.append((RESULTS_DIRECTORY / part, files, create_tables))
    try:
        study.pool.run([] if args.no_run else jobs)
    finally:
        for directory, files, create_tables in outputs:
            for name, table in create_tables().items():
                write_text(directory / f"{name}.csv", to_csv(table))
                for file_name, text in files.items():
                    write_text(directory / file_name, text)


if __name__ == "__main__":
    main()
