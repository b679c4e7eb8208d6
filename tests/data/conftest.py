"""A fixture that writes and prepares small datasets."""

import json
from itertools import count

import cv2
import numpy as np
import pytest
from PIL import Image

from cmst_utils.data.preparation.prepare import prepare_data
from cmst_utils.params.datasets import DataSettings


class DatasetBuilder:
    """Writes dataset files under `root`. By default, each image is 64x48 and unique."""

    def __init__(self, root):
        self.root = root
        self._seeds = count()

    def generate_pixels(self, channels=1, size=(64, 48)):
        low_resolution = np.random.default_rng(next(self._seeds)).integers(
            20, 236, (6, 8, channels)
        )
        return cv2.resize(low_resolution.astype(np.uint8), size)

    def create_path(self, name):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return self.root / name

    def write_image(self, name, pixels=None, **options):
        path = self.create_path(name)
        pixels = self.generate_pixels() if pixels is None else pixels
        if path.suffix == ".npy":
            np.save(path, pixels)
        else:
            Image.fromarray(pixels).save(path, **options)
        return path

    def write_color_image(self, name, size=(64, 48)):
        return self.write_image(name, self.generate_pixels(3, size))

    def write_text(self, name, text):
        self.create_path(name).write_bytes(text.encode())
        return self.create_path(name)

    def write_json(self, name, content):
        return self.write_text(name, json.dumps(content))

    def write_coco(self, name, images, names=None, **image_fields):
        """`images` maps file names to rows of (category id, xywh[, extra keys])."""
        names = names or {1: "person", 2: "car"}
        content = {
            "images": [
                {"id": index, "file_name": file, "width": 64, "height": 48, **image_fields}
                for index, file in enumerate(images)
            ],
            "annotations": [
                {"image_id": index, "category_id": row[0], "bbox": row[1], **dict(*row[2:])}
                for index, rows in enumerate(images.values())
                for row in rows
            ],
            "categories": [{"id": index, "name": name} for index, name in names.items()],
        }
        return self.write_json(name, content)

    def write_voc(
        self, name, *objects, size=(64, 48), tags=("xmin", "ymin", "xmax", "ymax"), head=""
    ):
        """Each object is (name, four numbers[, extra XML])."""
        body = "".join(
            f"<object><name>{label}</name>{''.join(extra_xml)}<bndbox>"
            + "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, box, strict=True))
            + "</bndbox></object>"
            for label, box, *extra_xml in objects
        )
        size_xml = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
        return self.write_text(name, f"<annotation>{head}{size_xml}{body}</annotation>")

    def write_yolo(self, root="thermal", suffix=".png", pixels=lambda: None):
        """Write 4 training, 1 validation and 2 test frames, each with two boxes."""
        self.write_text(f"{root}/data.yaml", "names: [person, car]\ntrain: images/train\n")
        for split, frame_count in (("train", 4), ("val", 1), ("test", 2)):
            for index in range(frame_count):
                self.write_image(f"{root}/images/{split}/{split}{index}{suffix}", pixels())
                rows = "0 0.25 0.5 0.25 0.5\n1 0.75 0.5 0.25 0.25\n"
                self.write_text(f"{root}/labels/{split}/{split}{index}.txt", rows)
        return self.root / root

    def write_color_source(self):
        names = {1: "person", 2: "bicycle", 3: "car", 18: "dog"}
        path = self.root / "color_images"
        if not path.exists():
            images = {
                self.write_color_image(f"color_images/{i}.jpg").name: [(i, [8, 8, 20, 20])]
                for i in names
            }
            self.write_coco("color_images/instances.json", images, names)
        return path

    def prepare(
        self,
        thermal="thermal",
        color="default",
        output_directory="run",
        options=None,
        **thermal_settings,
    ):
        """Call `prepare_data`. `options` are top-level settings."""
        if color == "default":
            color = {"path": self.write_color_source()}
        domains = {
            "thermal": {"path": self.root / thermal, **thermal_settings},
            "color": color or {},
        }
        return prepare_data(DataSettings(**domains, **options or {}), self.root / output_directory)

    @staticmethod
    def list_objects(frames, index=0):
        frame = frames[index]
        return [
            (frames.classes[label], box)
            for label, box in zip(frame.labels, frame.boxes.round(2).tolist(), strict=True)
        ]

    @staticmethod
    def list_stems(frames):
        return [frame.image.path.stem.rpartition("-")[0] for frame in frames]

    @staticmethod
    def get_splits(data):
        return data.thermal.train, data.thermal.val, data.thermal.test

    def count_frames(self, data):
        return [len(frames) for frames in self.get_splits(data)]

    def list_fingerprints(self, data):
        return [frames.fingerprint for frames in (*self.get_splits(data), data.color)]

    @staticmethod
    def has_note(data, text):
        return any(text in note for note in data.notes)


@pytest.fixture
def builder(tmp_path):
    return DatasetBuilder(tmp_path)
