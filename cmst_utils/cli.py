"""The `cmst` command. Each subcommand imports what it needs, so that the others start quickly."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from cmst_utils.common.errors import CmstError

EXIT_INTERRUPTED = 130


def _run_study(arguments: argparse.Namespace) -> None:
    from cmst_utils.params.load import load_params, parse_assignment
    from cmst_utils.reporting.runner import run_notebooks

    overrides = [parse_assignment(text) for text in arguments.set]
    overrides += [{"out_dir": arguments.out}] if arguments.out else []
    run_notebooks(load_params(arguments.params, overrides), arguments.only, arguments.notebooks)


def _run_train(arguments: argparse.Namespace) -> None:
    from cmst_utils.params.adaptation import TrainingParams
    from cmst_utils.params.load import merge_overrides, parse_assignment, validate_settings

    adaptation = {key: getattr(arguments, key) for key in ("model", "minutes")}
    values = {
        "thermal": {"path": arguments.frames},
        "color": {"path": arguments.color},
        "classes": _split_names(arguments.classes) or None,
        "seed": arguments.seed,
        "adaptation": {key: value for key, value in adaptation.items() if value is not None},
    }
    for text in arguments.set:
        values = merge_overrides(values, parse_assignment(text))
    params = validate_settings(TrainingParams, values, "the arguments")

    from cmst_utils.common.devices import list_devices
    from cmst_utils.workflows.train import run_training

    directory = arguments.out or Path("runs", f"{params.thermal.paths[0].stem}_detector")
    device = list_devices(arguments.device)[0]
    print(*run_training(params, directory, device, arguments.overwrite), sep="\n")
    print(f"Detector: {directory / 'detector'}\nReport: {directory / 'report.html'}")


def _split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _run_stylize(arguments: argparse.Namespace) -> None:
    from cmst_utils.stylizers.plugins import load_plugin
    from cmst_utils.stylizers.serialization import load_stylizer
    from cmst_utils.workflows.stylize import stylize_images

    for path in arguments.plugin:
        load_plugin(path)
    stylizer = load_stylizer(arguments.stylizer)
    if arguments.classes and not arguments.dataset:
        raise CmstError("--classes requires --dataset. Add --dataset yolo or coco.")
    if stylizer.uses_boxes and not arguments.dataset:
        print("Without --dataset no labels are read, so only whole-image steps are applied.")
    if "torch" in sys.modules:  # only a stylizer with a network has imported it
        from cmst_utils.common.devices import list_devices

        stylizer.to(list_devices(arguments.device)[0])
    paths = arguments.src, arguments.dst
    if arguments.dataset:
        from cmst_utils.workflows.stylize_dataset import write_dataset

        classes = _split_names(arguments.classes)
        count = write_dataset(stylizer, *paths, arguments.dataset, classes, arguments.seed)
    else:
        count = stylize_images(stylizer, *paths, arguments.seed, arguments.overwrite)
    print(f"Wrote {count} image{'s' * (count != 1)} to {arguments.dst}")


def _run_detect(arguments: argparse.Namespace) -> None:
    from cmst_utils.common.devices import list_devices
    from cmst_utils.workflows.detect import write_detections

    if not 0 <= arguments.confidence < 1:
        raise CmstError(f"--confidence must be in [0, 1), got {arguments.confidence:g}.")
    device = list_devices(arguments.device)[0]
    paths = arguments.run, arguments.src, arguments.table
    counts = write_detections(*paths, arguments.confidence, device, arguments.overwrite)
    print(f"Wrote {arguments.table}. Frames: {counts[0]}, boxes: {counts[1]}.")


def _run_copy(arguments: argparse.Namespace) -> None:
    from cmst_utils.common.bundled import copy_bundled_files

    copy_bundled_files(arguments.directory)
    print(f"Copied notebooks/ and params/ to {arguments.directory}")


def _add_set_option(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument(
        "--set",
        metavar="KEY=VALUE",
        nargs="+",
        action="extend",
        default=[],
        help=f"change a param, such as {example}; the value is YAML",
    )


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cmst",
        description="Train thermal object detectors from few labels, and measure what helps.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    train = commands.add_parser("train", help="train a detector from few labels")
    train.add_argument(
        "frames",
        metavar="FRAMES",
        type=Path,
        nargs="+",
        help="labeled and unlabeled thermal frames",
    )
    train.add_argument(
        "--color",
        metavar="PATH",
        type=Path,
        nargs="+",
        action="extend",
        help="labeled color images",
    )
    train.add_argument("--classes", metavar="person,car", default="", help="default: all labeled")
    train.add_argument(
        "--model",
        metavar="NAME",
        help="auto (default), small, an ultralytics model or .pt file, or a transformers model's "
        "hub name or directory",
    )
    train.add_argument("--minutes", metavar="N", type=float, help="the time budget (default: 55)")
    train.add_argument("--seed", metavar="N", type=int, default=0, help="default: 0")
    train.add_argument("--out", metavar="DIR", type=Path, help="default: runs/<FRAMES>_detector")
    train.add_argument("--device", default="auto", help="such as cpu or cuda:1 (default: auto)")
    train.add_argument("--overwrite", action="store_true", help="replace other training in DIR")
    _add_set_option(train, "thermal.polarity=black_hot")
    train.set_defaults(command=_run_train)

    run = commands.add_parser("run", help="run the study's notebooks, skipping finished work")
    run.add_argument("params", metavar="PARAMS", help="a preset, such as demo, or a YAML file")
    run.add_argument("--out", metavar="DIR", type=Path, help="the run directory")
    run.add_argument("--only", metavar="01,03", help="the notebooks to run, by number")
    _add_set_option(run, "thermal.path=data/msrs")
    run.add_argument("--notebooks", metavar="DIR", type=Path, help="edited notebooks to run")
    run.set_defaults(command=_run_study)

    stylize = commands.add_parser("stylize", help="stylize every image under a directory")
    stylize.add_argument(
        "stylizer",
        metavar="STYLIZER",
        help="a method that needs no fitting, such as gray_inverted; a shipped policy, such as "
        "msrs_mlst; or a saved stylizer's directory",
    )
    stylize.add_argument("src", metavar="SRC", type=Path, help="an image or a directory of images")
    stylize.add_argument("dst", metavar="DST", type=Path, help="a directory, or one image's file")
    stylize.add_argument("--seed", type=int, default=0, help="the random seed (default: 0)")
    stylize.add_argument("--device", default="auto", help="for a neural stylizer (default: auto)")
    stylize.add_argument(
        "--overwrite", action="store_true", help="also replace modified files and other outputs"
    )
    stylize.add_argument(
        "--plugin",
        metavar="FILE",
        action="append",
        default=[],
        help="a Python file that defines a method",
    )
    stylize.add_argument(
        "--dataset", choices=["yolo", "coco"], help="read SRC's labels too, and write this format"
    )
    stylize.add_argument("--classes", metavar="person,car", default="", help="for --dataset")
    stylize.set_defaults(command=_run_stylize)

    detect = commands.add_parser("detect", help="detect objects in frames with a trained detector")
    detect.add_argument("run", metavar="MODEL", type=Path, help="the output of train or run")
    detect.add_argument("src", metavar="SRC", type=Path, help="a frame or a directory of frames")
    detect.add_argument("table", metavar="CSV", type=Path, help="the file to write the boxes to")
    detect.add_argument("--confidence", type=float, default=0.25, help="minimum (default: 0.25)")
    detect.add_argument("--device", default="auto", help="such as cpu or cuda:1 (default: auto)")
    detect.add_argument("--overwrite", action="store_true", help="also replace a modified CSV")
    detect.set_defaults(command=_run_detect)

    copy = commands.add_parser("copy", help="copy the notebooks and presets out, for editing")
    copy.add_argument("directory", metavar="DIR", type=Path, help="the output directory")
    copy.set_defaults(command=_run_copy)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _create_parser().parse_args(argv)
    try:
        arguments.command(arguments)
    except (CmstError, OSError) as error:
        print(f"cmst: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("cmst: stopped. Progress is saved; run the same command to go on.", file=sys.stderr)
        return EXIT_INTERRUPTED
    return 0


if __name__ == "__main__":
    sys.exit(main())
