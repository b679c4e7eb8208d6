"""`cmst stylize --dataset`."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest

from cmst_utils import load_stylizer
from cmst_utils.cli import main
from cmst_utils.data.pixels.io import read_color, read_gray
from cmst_utils.data.preparation.color_domain import read_color_frames

ULTRALYTICS_SCRIPT = """
from ultralytics import YOLO
options = dict(epochs=1, imgsz=64, plots=False, device="cpu", project="runs")
model = YOLO("yolov8n.yaml")
model.train(data="moved/data.yaml", **options)
print("BOXES", sum(len(row["cls"]) for row in model.trainer.train_loader.dataset.labels))
"""


@pytest.fixture
def source(write_scene_dataset, tmp_path):
    return write_scene_dataset(tmp_path / "source", "color", train=4)


def run_stylize(*arguments):
    return main(["stylize", *map(str, arguments)])


@pytest.mark.parametrize("label_format", ["yolo", "coco"])
def test_preserves_boxes_in_round_trip(label_format, source, tmp_path):
    assert run_stylize("gray_inverted", source, tmp_path / "out", "--dataset", label_format) == 0
    before = {frame.image.digest: frame for frame in read_color_frames([source])}
    after = read_color_frames([tmp_path / "out"])
    assert after.classes == ("car", "person")
    assert len(after) == len(before) - 1  # one is for validation
    for frame in after:
        original = before[frame.image.path.stem[-16:]]
        assert frame.boxes == pytest.approx(original.boxes, abs=0.01)
        assert np.array_equal(frame.labels, original.labels)
        expected = load_stylizer("gray_inverted")(read_color(original.image.path))
        assert np.array_equal(read_gray(frame.image.path), expected)


def test_trains_ultralytics_on_moved_dataset(source, tmp_path):
    assert (
        run_stylize("gray", source, tmp_path / "out", "--dataset", "yolo", "--classes", "person")
        == 0
    )
    (tmp_path / "out").rename(tmp_path / "moved")
    fonts = tmp_path / "Ultralytics"
    fonts.mkdir()  # ultralytics downloads a font unless it has one
    shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), fonts / "Arial.ttf")
    offline = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": tmp_path}
    command = [sys.executable, "-c", ULTRALYTICS_SCRIPT]
    output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | offline, text=True)
    assert f"BOXES {read_color_frames([tmp_path / 'moved']).box_count}\n" in output


def test_preserves_crowd_in_coco_and_fills_it_in_yolo(source, tmp_path):
    content = json.loads((source / "train.json").read_text())
    crowd = {"id": 999, "image_id": 0, "category_id": 0, "bbox": [0, 0, 96, 12], "iscrowd": 1}
    content["annotations"].append(crowd)
    (source / "train.json").write_text(json.dumps(content))
    for label_format in ("yolo", "coco"):
        assert run_stylize("gray", source, tmp_path / label_format, "--dataset", label_format) == 0
    assert read_color_frames([tmp_path / "coco"])[0].ignored_boxes.tolist() == [[0, 0, 96, 12]]
    assert np.ptp(read_gray(read_color_frames([tmp_path / "yolo"])[0].image.path)[:6]) == 0


def test_rejects_invalid_arguments_without_writing(source, tmp_path, capsys):
    (tmp_path / "existing").mkdir()
    (tmp_path / "existing" / "data.yaml").write_text("existing")
    for arguments, message in [
        ([source, tmp_path / "existing"], "is not empty"),
        ([source, source / "out"], "would change"),
        ([source / "images", tmp_path / "out"], "has no labels"),
        ([source, tmp_path / "out", "--classes", "persn"], "Did you mean 'person'"),
    ]:
        assert run_stylize("gray", *arguments, "--dataset", "yolo") == 1
        assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists() and not (source / "out").exists()


def test_reports_dropped_boxes(source, tmp_path, capsys):
    content = json.loads((source / "train.json").read_text())
    outside = {"id": 999, "image_id": 0, "category_id": 0, "bbox": [500, 500, 9, 9]}
    content["annotations"].append(outside)
    (source / "train.json").write_text(json.dumps(content))
    assert run_stylize("gray", source, tmp_path / "out", "--dataset", "yolo") == 0
    assert re.search(r"dropped.*: 1 \(first: .*train_0", capsys.readouterr().out, re.IGNORECASE)


@pytest.mark.parametrize("label_format", ["yolo", "coco"])
def test_resumes_interrupted_export_and_preserves_complete_export(
    label_format, source, tmp_path, monkeypatch
):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    arguments = [source, tmp_path / "out", "--dataset", label_format]
    with monkeypatch.context() as patch:
        patch.setattr("cmst_utils.workflows.stylize_dataset.write_text", raise_interrupt)
        assert run_stylize("gray", *arguments) == 130
    assert run_stylize("gray", *arguments) == 0
    assert len(read_color_frames([tmp_path / "out"])) == len(read_color_frames([source])) - 1
    assert run_stylize("gray_inverted", *arguments) == 1
