"""Generated videos as YOLO datasets, and the frame numbers in their prepared splits."""

import json

import cv2
import numpy as np

LABEL_ROW = "0 0.25 0.5 0.25 0.5\n"


def generate_video(frame_count, seed=0, speed=2):
    """uint8 (48, 64) frames of a camera that pans `speed` pixels per frame."""
    column_count = 9 + speed * frame_count // 8
    coarse = np.random.default_rng(seed).integers(20, 236, (6, column_count), np.uint8)
    panorama = cv2.resize(coarse, (8 * column_count, 48))
    return [panorama[:, speed * index : speed * index + 64] for index in range(frame_count)]


def write_yolo(builder, root, frames, names, labeled=None, splits=None):
    """Return each frame's index by file name. Only the `labeled` indices get a label file."""
    labeled = range(len(frames)) if labeled is None else labeled
    for index, (frame, name) in enumerate(zip(frames, names, strict=True)):
        directory = f"{root}/{splits[index]}" if splits else root
        builder.write_image(f"{directory}/images/{name}.png", frame)
        if index in labeled:
            builder.write_text(f"{directory}/labels/{name}.txt", LABEL_ROW)
    if labeled:
        builder.write_text(f"{root}/classes.txt", "person\n")
    return {f"{name}.png": index for index, name in enumerate(names)}


def read_indices(builder, indices):
    """Return the frame indices in train, val, test and unlabeled."""
    return [
        {
            indices[image["source_file"].rpartition("/")[2]]
            for image in json.loads(builder.create_path(f"run/thermal/{name}.json").read_text())[
                "images"
            ]
        }
        for name in ("train", "val", "test", "unlabeled")
    ]


def count_adjacent(first, second):
    return sum(bool({index - 1, index + 1} & second) for index in first)


def create_numbered_names(count, prefix="gate_"):
    return [f"{prefix}{index:04}" for index in range(count)]
