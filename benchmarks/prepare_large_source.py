"""Time the preparation of a color source of COCO's size, and of a tenth of it.

Usage: python benchmarks/prepare_large_source.py [--images N] [--scratch DIR]

The source is generated: 640x480 JPEGs, each with unique contents, and boxes with 24-point
polygons in COCO's proportions. Each preparation runs in a new process, for its peak memory.
"""

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cmst_utils.data.generated.dataset import write_scenes
from cmst_utils.data.generated.scenes import generate_scene
from cmst_utils.data.pixels.io import encode_image
from cmst_utils.data.preparation.prepare import prepare_data
from cmst_utils.params.datasets import ColorSettings, DataSettings, SceneSettings, ThermalSettings

COCO_IMAGE_COUNT = 118_000
COCO_BOX_COUNT = 860_000
WIDTH = 640
HEIGHT = 480
CLASS_NAMES = ["person", "car", *(f"other {index}" for index in range(78))]
CLASS_PROBABILITIES = [0.305, 0.051, *[0.644 / 78] * 78]
ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
CIRCLE = np.c_[np.cos(ANGLES), np.sin(ANGLES)]


def create_annotation(index: int, image: int, category: int, rng: np.random.Generator) -> dict:
    size = rng.uniform(8, 200, 2)
    corner = rng.uniform(0, (WIDTH, HEIGHT) - size)
    return {
        "id": index + 1,
        "image_id": image,
        "category_id": category,
        "bbox": np.r_[corner, size].round(2).tolist(),
        "segmentation": [(corner + size * (CIRCLE + 1) / 2).round(2).ravel().tolist()],
        "iscrowd": 0,
    }


def write_color_source(directory: Path, image_count: int, box_count: int) -> None:
    rng = np.random.default_rng(0)
    jpeg = encode_image(generate_scene(rng, WIDTH, HEIGHT).color, ".jpg")
    (directory / "train2017").mkdir(parents=True)
    (directory / "annotations").mkdir()
    rows = [
        {"id": index, "file_name": f"{index:012}.jpg", "width": WIDTH, "height": HEIGHT}
        for index in range(image_count)
    ]
    for index in range(image_count):
        comment = b"\xff\xfe\x00\x0e" + b"%012d" % index  # a JPEG comment makes each file unique
        (directory / "train2017" / f"{index:012}.jpg").write_bytes(jpeg[:2] + comment + jpeg[2:])
    categories = [{"id": index, "name": name} for index, name in enumerate(CLASS_NAMES)]
    image_ids = rng.integers(image_count, size=box_count)
    category_ids = rng.choice(80, box_count, p=CLASS_PROBABILITIES)
    with (directory / "annotations" / "instances_train2017.json").open("w") as file:
        file.write(json.dumps({"images": rows, "categories": categories})[:-1])
        for index, (image, category) in enumerate(zip(image_ids, category_ids, strict=True)):
            file.write("," if index else ', "annotations": [')
            file.write(json.dumps(create_annotation(index, int(image), int(category), rng)))
        file.write("]}")


def write_thermal_source(directory: Path) -> None:
    """Write a few generated frames in the YOLO layout, as the thermal domain."""
    source, _ = write_scenes(SceneSettings(train=8, val=1, test=1, color=1), directory)
    (directory / "classes.txt").write_text("person\ncar\n")
    for record in source.records:
        record.path.with_suffix(".txt").write_text("0 0.5 0.5 0.2 0.4\n1 0.2 0.8 0.3 0.2\n")


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gigabytes: float
    prepared_count: int


def measure_preparation(scratch: Path) -> Measurement:
    settings = DataSettings(
        thermal=ThermalSettings(path=scratch / "thermal"),
        color=ColorSettings(path=[scratch / "color"]),
    )
    start = time.perf_counter()
    cpu_start = time.process_time()
    data = prepare_data(settings, scratch / "run")
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e9
    return Measurement(
        time.perf_counter() - start, time.process_time() - cpu_start, peak, len(data.color)
    )


def measure_in_subprocess(scratch: Path) -> Measurement:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure_preparation, scratch).result()


def get_size_mb(directory: Path) -> float:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=COCO_IMAGE_COUNT)
    parser.add_argument("--scratch", type=Path, help="holds about 9 GB of temporary files")
    arguments = parser.parse_args()
    print("| Images | Boxes | Source MB | Kept | Seconds | CPU s | Peak GB | Repeat s | Run MB |")
    print("|---" * 9 + "|")
    for image_count in (arguments.images // 10, arguments.images):
        box_count = image_count * COCO_BOX_COUNT // COCO_IMAGE_COUNT
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as name:
            scratch = Path(name)
            write_thermal_source(scratch / "thermal")
            write_color_source(scratch / "color", image_count, box_count)
            first = measure_in_subprocess(scratch)
            repeat = measure_in_subprocess(scratch)
            print(
                f"| {image_count:,} | {box_count:,} | {get_size_mb(scratch / 'color'):,.0f} "
                f"| {first.prepared_count:,} | {first.seconds:.1f} | {first.cpu_seconds:.1f} "
                f"| {first.peak_gigabytes:.2f} | {repeat.seconds:.1f} "
                f"| {get_size_mb(scratch / 'run'):.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
