"""Writing a stylized copy of a labeled color dataset in YOLO or COCO format."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml
from tqdm import tqdm

from cmst_utils.common.errors import CmstError
from cmst_utils.common.files import compute_digest, write_text
from cmst_utils.data.file_index import get_dataset_root, walk_files
from cmst_utils.data.pixels.io import encode_image, read_color
from cmst_utils.data.preparation.color_domain import read_color_frames
from cmst_utils.data.writers.coco import Entry, serialize_frames
from cmst_utils.structures.boxes import rasterize_boxes
from cmst_utils.structures.frames import Frame
from cmst_utils.stylizers.base import Stylizer
from cmst_utils.workflows.output_log import OutputLog

VALIDATION_INTERVAL = 10  # ultralytics does not train without validation images


def _check_destination(log: OutputLog, source_digest: str) -> None:
    """Accept a new or empty directory, or the unmodified files of the same, interrupted export.

    `data.yaml` and `train.json`, which complete an export, are not in the log.
    """
    directory = log.directory
    paths = walk_files(directory) if directory.is_dir() else []
    names = (Path(path).relative_to(directory).as_posix() for path in paths)
    if directory.is_file() or not all(
        log.path.exists() and log.is_replaceable(name, source_digest) for name in names
    ):
        raise CmstError(f"{directory} is not empty. --dataset needs a new or empty directory.")


def write_dataset(
    stylizer: Stylizer,
    source: Path,
    destination: Path,
    label_format: str,
    classes: Sequence[str] = (),
    seed: int = 0,
) -> int:
    """Write every image that contains one of `classes`, and return the image count."""
    source = source.resolve()
    destination = destination.resolve()
    if source.exists() and destination.is_relative_to(get_dataset_root(source)):
        raise CmstError(f"Writing to {destination} would change {source}. Choose another path.")
    frames = read_color_frames([source], classes or stylizer.classes, print)
    log = OutputLog(destination)
    source_digest = compute_digest([frames.fingerprint, label_format])
    _check_destination(log, source_digest)
    stylizer = stylizer.for_classes(frames.classes)

    def write_image(index: int) -> tuple[str, Entry]:
        file = frames[index].image
        split = "val" if index % VALIDATION_INTERVAL == 1 else "train"
        stem = f"{file.path.stem[:80]}-{file.digest}"
        rng = np.random.default_rng(int(compute_digest([seed, file.digest]), 16))
        image, frame = stylizer.restage(read_color(file.path), frames[index], rng)
        if label_format == "yolo":
            image = _fill_ignore_regions(image, frame)
            log.write(f"labels/{split}/{stem}.txt", format_yolo_rows(frame).encode(), source_digest)
        file_name = f"images/{split}/{stem}.png"
        log.write(file_name, encode_image(image, ".png"), source_digest)
        row = {"file_name": file_name, "width": frame.width, "height": frame.height}
        # `restage` may change the boxes without updating their polygons and occlusion flags.
        return split, Entry(replace(frame, outlines=(), occluded=()), row)

    splits: dict[str, list[Entry]] = {}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(write_image, range(len(frames)))
        for split, entry in tqdm(results, total=len(frames), delay=1, disable=None):
            splits.setdefault(split, []).append(entry)
    if label_format == "yolo":
        directories = {"train": "images/train", "val": f"images/{list(splits)[-1]}"}
        text = yaml.safe_dump({**directories, "names": list(frames.classes)}, allow_unicode=True)
        write_text(destination / "data.yaml", text)
    else:
        texts = {name: "".join(serialize_frames(splits[name], frames.classes)) for name in splits}
        if "val" in texts:
            log.write("val.json", texts["val"].encode(), source_digest)
        write_text(destination / "train.json", texts["train"])
    log.path.unlink()
    return len(frames)


def _fill_ignore_regions(image: np.ndarray, frame: Frame) -> np.ndarray:
    """Fill ignore regions with the median, as YOLO would train on their content as background."""
    scale = image.shape[1] / frame.width
    mask = rasterize_boxes(frame.ignored_boxes * scale, image.shape)
    mask &= ~rasterize_boxes(frame.boxes * scale, image.shape)
    if mask.any():
        image = image.copy()
        image[mask] = np.median(image)
    return image


def format_yolo_rows(frame: Frame) -> str:
    corners = (frame.boxes.reshape(-1, 2, 2) / (frame.width, frame.height)).clip(0, 1)
    rows = np.column_stack([corners.mean(1), corners[:, 1] - corners[:, 0]])
    return "".join(
        f"{label} {' '.join(f'{value:.6f}' for value in row)}\n"
        for label, row in zip(frame.labels, rows, strict=True)
    )
