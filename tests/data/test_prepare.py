"""The prepared directory: files, caching, class selection and leakage removal."""

import json
import os
import shutil

import cv2
import numpy as np
import pytest
from pycocotools.coco import COCO

from cmst_utils.common.errors import CmstError
from cmst_utils.data.file_index import hash_file_metadata
from cmst_utils.data.pixels.io import read_gray
from cmst_utils.data.preparation import prepare
from cmst_utils.data.preparation.color_domain import read_color_frames
from cmst_utils.data.preparation.prepare import prepare_data, prepare_thermal
from cmst_utils.data.writers.coco import read_frames
from cmst_utils.params.datasets import DataSettings, ThermalSettings
from cmst_utils.reporting.results.dataset_summary import create_dataset_table


def test_writes_coco_json_without_modifying_sources(builder):
    sources = [builder.write_yolo(), builder.write_color_source()]
    before = hash_file_metadata(sources)
    builder.prepare()
    coco = COCO(builder.root / "run/thermal/test.json")
    assert [category["name"] for category in coco.cats.values()] == ["car", "person"]
    assert coco.anns[1] == {
        **{"id": 1, "image_id": 1, "category_id": 2},
        **{"bbox": [8, 12, 16, 24], "area": 384, "iscrowd": 0},
    }
    assert read_gray(builder.root / "run/thermal" / coco.imgs[1]["file_name"]).shape == (48, 64)
    source_files = builder.create_path("run/thermal/test.txt").read_text().split()
    assert source_files == ["images/test/test0.png", "images/test/test1.png"]
    assert hash_file_metadata(sources) == before


def test_rejects_unsupported_format_version(builder):
    path = builder.write_json("train.json", {"info": {"format_version": 99}})
    with pytest.raises(CmstError, match="format version 99"):
        read_frames(path)


def test_skips_reading_unchanged_inputs(builder, monkeypatch):
    class ExtendedSettings(DataSettings):
        steps: int = 1

    domains = {
        "thermal": {"path": builder.write_yolo()},
        "color": {"path": builder.write_color_source()},
    }
    first = prepare_data(ExtendedSettings(**domains), builder.root / "run")
    monkeypatch.delattr(prepare, "read_raw_dataset")
    second = prepare_data(ExtendedSettings(**domains, steps=2), builder.root / "run")
    assert builder.list_fingerprints(first) == builder.list_fingerprints(second)
    assert first.notes == second.notes and first.class_mapping.equals(second.class_mapping)


def test_rebuilds_after_source_changes(builder):
    label = builder.write_yolo() / "labels/train/train0.txt"
    first = builder.prepare()
    times = label.stat()
    label.write_text(label.read_text().replace("0 0.25", "0 0.50"))
    os.utime(label, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert builder.prepare().thermal.train[0].boxes[0].tolist() == [24, 12, 40, 36]

    builder.write_image("thermal/images/train/train1.png")
    builder.create_path("thermal/images/train/train2.png").unlink()
    builder.write_color_image(builder.write_color_source() / "1.jpg")
    data = builder.prepare()
    assert data.thermal.train[1].image.digest != first.thermal.train[1].image.digest
    assert data.color.fingerprint != first.color.fingerprint
    files = {frame.image.path for frame in data.thermal.train}
    assert len(files) == 3 and files == set((builder.root / "run/thermal/train").iterdir())
    assert builder.prepare(options={"classes": "car"}).thermal.train.box_count == 3


@pytest.mark.parametrize("pattern", ["thermal/train/*", "thermal/val.json", "manifest.json"])
def test_restores_corrupt_prepared_file(builder, pattern):
    builder.write_yolo()
    builder.prepare()
    path = next((builder.root / "run").glob(pattern))
    size = path.stat().st_size
    path.write_text("[")
    builder.prepare()
    assert path.stat().st_size == size


def test_preserves_fingerprints_after_moving_directories(builder):
    before = builder.list_fingerprints(builder.prepare(builder.write_yolo()))
    color_name = builder.write_color_source().name
    for name in ("thermal", color_name, "run"):
        shutil.move(builder.root / name, builder.create_path(f"moved/{name}"))
    color_path = builder.root / "moved" / color_name
    data = builder.prepare("moved/thermal", {"path": color_path}, "moved/run")
    assert builder.list_fingerprints(data) == before
    assert data.color[0].image.path == color_path / "1.jpg"


@pytest.mark.parametrize("path", ["thermal/run", "color_images", "."])
def test_rejects_output_directory_overlapping_source(builder, path):
    sources = [builder.write_yolo(), builder.write_color_source()]
    before = hash_file_metadata(sources)
    with pytest.raises(CmstError, match="never written to"):
        builder.prepare(output_directory=path)
    assert hash_file_metadata(sources) == before


def test_prepares_labeled_thermal_data_without_color_source(builder):
    data = builder.prepare(builder.write_yolo(), color=None)
    assert data.has_labels and not data.generated
    assert data.classes == ("car", "person")
    assert len(data.color) == 0
    assert builder.list_fingerprints(data)[:3] == builder.list_fingerprints(builder.prepare())[:3]
    assert builder.has_note(data, "no color source")


def test_converts_records_in_memory_as_they_are_stored(builder):
    polygon = [1.234, 2.346, 20.111, 3.999, 9.5, 18.007]
    rows = [
        (1, [0.00049, 2.3456, 30.1, 9.87654], {"iscrowd": 1}),
        (2, [1.23456, 2.1, 19.0007, 16.3], {"segmentation": [polygon]}),
        (3, [5, 5, 9, 9]),
        (1, [40.7, 20.2, 30, 9.3]),
    ]
    names = {1: "person", 2: "car", 3: "ignore"}
    builder.write_coco(
        "street/labels.json", {builder.write_color_image("street/a.jpg").name: rows}, names
    )
    stored = builder.prepare(builder.write_yolo(), color={"path": builder.root / "street"}).color
    frames = read_color_frames([builder.root / "street"], ["car", "person"])
    assert frames.fingerprint == stored.fingerprint
    assert frames[0].image == stored[0].image
    annotations = json.loads(builder.create_path("run/color/train.json").read_text())["annotations"]
    assert [(row["category_id"], row["iscrowd"], row["bbox"]) for row in annotations] == [
        (2, 1, [0, 2.346, 30.1, 9.876]),
        (1, 0, [1.235, 2.1, 19, 16.3]),
        (1, 1, [5, 5, 9, 9]),
        (2, 1, [5, 5, 9, 9]),
        (2, 0, [40.7, 20.2, 23.3, 9.3]),
    ]
    assert annotations[1]["segmentation"] == [[1.23, 2.35, 20.11, 4, 9.5, 18.01]]


def test_rejects_unset_or_missing_thermal_path(builder):
    with pytest.raises(CmstError, match=r"Set thermal\.path"):
        prepare_data(
            DataSettings(color={"path": builder.write_color_source()}), builder.root / "run"
        )
    with pytest.raises(CmstError, match="absent does not exist"):
        builder.prepare("absent")


def test_ignores_test_split_when_preparing_train_and_val(builder):
    shutil.rmtree(builder.write_yolo() / "images/val")
    builder.write_text("thermal/data.yaml", "names: [person, car, dog]")
    before = builder.prepare()
    files = [builder.create_path(f"run/thermal/{split}.json") for split in ("train", "val")]
    contents = [file.read_bytes() for file in files]
    for name in ("test0", "aaa", "train1"):
        builder.write_image(f"thermal/images/test/{name}.png")
        builder.write_text(f"thermal/labels/test/{name}.txt", "2 .5 .5 .5 .5")
    after = builder.prepare()
    assert after.classes == before.classes == ("car", "person")
    assert [file.read_bytes() for file in files] == contents
    assert len(after.thermal.test) == 4


@pytest.mark.parametrize(
    "transform",
    [
        lambda pixels: pixels,
        lambda pixels: cv2.resize(pixels, (96, 96)),
        lambda pixels: pixels // 2 + 9,
        lambda pixels: cv2.imdecode(cv2.imencode(".jpg", pixels)[1], cv2.IMREAD_GRAYSCALE),
    ],
    ids=["same", "resized", "dimmed", "compressed"],
)
def test_removes_duplicates_of_held_out_frames(builder, transform):
    root = builder.write_yolo()
    for name, original in (("train0", "test/test1"), ("train2", "val/val0")):
        pixels = transform(read_gray(root / f"images/{original}.png"))
        builder.write_image(f"thermal/images/train/{name}.png", pixels)
    data = builder.prepare()
    assert (builder.list_stems(data.thermal.train), builder.count_frames(data)) == (
        ["train1", "train3"],
        [2, 1, 2],
    )
    assert builder.has_note(data, "duplicates of held-out frames: 2")


def test_removes_only_duplicates_for_fixed_camera(builder):
    background = builder.generate_pixels(size=(640, 512))
    rng = np.random.default_rng(0)

    def generate_frame():
        pixels = background.copy()
        top, left = rng.integers(0, 500, 2)
        pixels[top : top + 7, left : left + 7] = 255
        return pixels

    root = builder.write_yolo(pixels=generate_frame)
    builder.write_image(
        "thermal/images/train/train0.png", read_gray(root / "images/test/test0.png") - 3
    )
    assert builder.list_stems(builder.prepare().thermal.train) == ["train1", "train2", "train3"]


def test_removes_held_out_sequence_unless_split_is_official(builder):
    for split, videos in (("train", "ab"), ("val", "c"), ("test", "a")):
        images = {
            builder.write_image(f"thermal/{split}{v}.png").name: [(1, [1, 1, 9, 9])] for v in videos
        }
        content = json.loads(builder.write_coco(f"thermal/{split}.json", images).read_text())
        for image, video in zip(content["images"], videos, strict=True):
            image["sequence"] = video
        builder.write_json(f"thermal/{split}.json", content)
    assert builder.list_stems(builder.prepare().thermal.train) == ["trainb"]
    assert builder.count_frames(builder.prepare(split="official")) == [2, 1, 1]


def test_resolves_class_case_aliases_and_lookalikes(builder):
    builder.write_yolo()
    names = dict(
        enumerate(("Pedestrian", "CAR", "Fußgänger", "pickup_truck", "Rider", "tram", "x"))
    )
    images = {
        builder.write_color_image("street/a.jpg").name: [(index, [1, 1, 9, 9]) for index in names]
    }
    builder.write_coco("street/labels.json", images, names)
    options = {"class_aliases": {"fußgänger": "people"}, "classes": ["Person", "car"]}
    data = builder.prepare(color={"path": builder.root / "street"}, options=options)
    assert data.color[0].labels.tolist() == [0, 1, 0]
    assert data.color[0].ignored_labels.tolist() == [1, 0]
    table = data.class_mapping.query("side == 'color'").set_index("source name")["mapped to"]
    assert (table["Rider"], table["tram"]) == ("ignore region (Person)", "dropped")
    options["lookalikes"] = {"car": "tram", "person": []}
    data = builder.prepare(color={"path": builder.root / "street"}, options=options)
    assert data.color[0].ignored_labels.tolist() == [1]


@pytest.mark.parametrize(
    ("classes", "message"),
    [(["persn"], "Did you mean 'person'"), (["dog"], "no shared class"), (["car", "Car"], "twice")],
)
def test_rejects_invalid_classes(builder, classes, message):
    with pytest.raises(CmstError, match=message):
        builder.prepare(builder.write_yolo(), options={"classes": classes})


def test_concatenates_color_sources_without_duplicates(builder):
    second = builder.write_yolo("more", ".jpg", lambda: builder.generate_pixels(3))
    shutil.copy(builder.write_color_source() / "1.jpg", second / "images/train/train0.jpg")
    data = builder.prepare(
        builder.write_yolo(), color={"path": [builder.write_color_source(), second]}
    )
    names = [frame.image.path.name for frame in data.color]
    assert names == ["1.jpg", "3.jpg", "train1.jpg", "train2.jpg", "train3.jpg"]


def test_prepares_test_only_dataset_without_requested_classes(builder):
    images = {builder.write_image(f"other/{n}.png").name: [(2, [1, 1, 9, 9])] for n in range(3)}
    builder.write_coco("other/test.json", images)
    data = prepare_thermal(
        ThermalSettings(path=builder.root / "other"), ("dog",), builder.root / "run"
    )
    assert (len(data.train), len(data.val), len(data.test)) == (0, 0, 3)
    assert (data.test.classes, data.test.box_count) == (("dog",), 0)


def test_creates_dataset_table(builder):
    table = create_dataset_table(builder.prepare(builder.write_yolo()))
    size = round((384**0.5 + 192**0.5) / 2)
    assert table.iloc[:, 0].tolist() == [4, 1, 2, 2, 8, "48x64", size]
    assert table.iloc[:, 1].tolist() == [2, "–", "–", 2, 2, "48x64", 20]
