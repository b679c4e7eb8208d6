"""Run `cmst train` with a few of a dataset's labels, and score the result on its held-out frames.

Usage: python benchmarks/few_labels.py WORK THERMAL --labels 16 --seed 0 [--split test] [OPTION ...]

Other options, such as --color and --minutes, go to `cmst train`, which sees the training split
only. On validation frames, each stage's detector is scored too. Rows are added to WORK/scores.csv.
"""

import argparse
import json
import shlex
import time
from pathlib import Path

import pandas as pd

from cmst_utils import cli
from cmst_utils.common.devices import get_device_name, list_devices
from cmst_utils.common.files import compute_digest, read_json, write_json
from cmst_utils.data.pixels.io import read_gray
from cmst_utils.data.preparation.prepare import prepare_thermal
from cmst_utils.detectors.inference import detect_objects
from cmst_utils.detectors.serialization import load_detector
from cmst_utils.evaluation.average_precision import score_detections
from cmst_utils.params.datasets import ThermalSettings
from cmst_utils.structures.frames import FrameSet

CLASS_NAMES = ("person", "car")


def write_partly_labeled_copy(source: Path, labeled: FrameSet, directory: Path) -> None:
    """Link every image of the prepared COCO file `source`, and list only the `labeled` frames."""
    content = read_json(source)
    (directory / "train").mkdir(parents=True)
    for image in content["images"]:
        (directory / image["file_name"]).symlink_to(source.parent / image["file_name"])
    digests = {frame.image.digest for frame in labeled}
    images = [image for image in content["images"] if image["digest"] in digests]
    ids = {image["id"] for image in images}
    annotations = [row for row in content["annotations"] if row["image_id"] in ids]
    if images:
        write_json(
            directory / "train.json", content | {"images": images, "annotations": annotations}
        )


def score_detector(directory: Path, frames: FrameSet, device: str) -> dict[str, float | None]:
    detector = load_detector(directory, device)
    images = [read_gray(frame.image.path) for frame in frames]
    start_time = time.perf_counter()
    detections = list(detect_objects(detector, images))
    milliseconds = 1000 * (time.perf_counter() - start_time) / len(images)
    return {**score_detections(frames, detections), "ms_per_frame": round(milliseconds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("work", type=Path)
    parser.add_argument("thermal", type=Path)
    parser.add_argument("--labels", type=int, default=16)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--split", choices=["val", "test"], default="val")
    arguments, options = parser.parse_known_args()
    work = arguments.work.resolve() / arguments.thermal.name
    data = prepare_thermal(ThermalSettings(path=arguments.thermal), CLASS_NAMES, work / "prepared")
    dataset = work / f"labels_{arguments.labels}_seed_{arguments.seed}"
    if not dataset.exists():
        labeled = data.train.sample(arguments.labels, arguments.seed)
        write_partly_labeled_copy(work / "prepared/thermal/train.json", labeled, dataset)
    output = work / f"{dataset.name}_{compute_digest(options)}"
    command = ["train", str(dataset), "--classes", ",".join(CLASS_NAMES), "--out", str(output)]
    if status := cli.main([*command, "--seed", str(arguments.seed), *options]):
        raise SystemExit(status)

    device = list_devices()[0]
    records = sorted(output.glob("stages/*/stage.json"), key=lambda path: path.stat().st_mtime)
    minutes = sum(json.loads(path.read_text())["seconds"] for path in records) / 60
    directories = [path.parent for path in records if path.with_name("detector.json").exists()]
    for directory in [output / "detector", *(directories if arguments.split == "val" else [])]:
        row = {
            "dataset": arguments.thermal.name,
            **{key: getattr(arguments, key) for key in ("labels", "seed", "split")},
            "options": shlex.join(
                Path(option).name if Path(option).exists() else option for option in options
            ),
            "detector": directory.name,
            **score_detector(directory, getattr(data, arguments.split), device),
            "training_minutes": round(minutes, 1),
            "hardware": get_device_name(device),
        }
        print(row, flush=True)
        path = arguments.work / "scores.csv"
        pd.DataFrame([row]).to_csv(path, mode="a", header=not path.exists(), index=False)


if __name__ == "__main__":
    main()
