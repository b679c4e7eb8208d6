"""The exported detector: loaded by ultralytics, as ONNX, and by `cmst detect`."""

import json
import subprocess
import sys

import cv2
import numpy as np
import pandas as pd
import pytest
import torch

from cmst_utils.adaptation.predictions import read_detections
from cmst_utils.cli import main
from cmst_utils.data.pixels.io import read_gray
from cmst_utils.detectors.inference import preprocess_frame
from cmst_utils.detectors.serialization import load_detector
from cmst_utils.detectors.yolo.detector import YoloDetector, postprocess_predictions
from cmst_utils.detectors.yolo.export import export_detector
from cmst_utils.params.detector import DetectorSettings
from cmst_utils.study.grid import create_export_job, create_trials
from cmst_utils.study.run_directory import copy_artifacts

STANDALONE_SCRIPT = """
import sys, numpy as np, torch
sys.modules["cmst_utils"] = None
from ultralytics import YOLO
for name in ("detector.pt", "detector.onnx"):
    result = YOLO(name).predict(np.load("image.npy"), conf=0.3, iou=0.6, verbose=False)[0]
    assert result.names == {0: "person", 1: "it's"}, result.names
    np.save(name, result.boxes.data.numpy())
"""


def export_random_detector(output_directory, model):
    """Export and reload a detector whose random weights produce varied boxes and scores."""
    torch.manual_seed(0)
    settings = DetectorSettings(model=model, pretrained=False)
    detector = YoloDetector(settings, ["person", "it's"], 128)
    for layer in detector.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    for branch in detector.network.model[-1].cv3:
        torch.nn.init.normal_(branch[-1].weight, std=0.1)
        torch.nn.init.constant_(branch[-1].bias, -1.5)
    detector.network.train()(torch.rand(8, 3, 128, 128))
    export_detector(detector, output_directory)
    return load_detector(output_directory).network


def assert_same_boxes(actual, expected):
    assert len(actual) == len(expected) > 3
    assert np.abs(actual[:, None] - expected).max(2).min(1).max() < 0.05


@pytest.mark.parametrize("model", ["small", "yolov8n"])
def test_onnx_matches_torch_at_any_size(model, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    detector = export_random_detector(tmp_path, model)
    session = onnxruntime.InferenceSession(tmp_path / "detector.onnx")
    for shape in [(1, 3, 96, 128), (1, 3, 160, 64)]:
        images = torch.rand(shape)
        expected = torch.from_numpy(session.run(None, {"images": images.numpy()})[0])
        for outputs in zip(detector(images)[0].detach(), expected, strict=True):
            assert_same_boxes(
                *(postprocess_predictions(output.T, 0.3).to_rows() for output in outputs)
            )


def test_ultralytics_loads_both_files_without_cmst(tmp_path):
    pytest.importorskip("onnxruntime")
    detector = export_random_detector(tmp_path, "small")
    image = np.random.default_rng(0).integers(256, size=(128, 128, 1), dtype=np.uint8).repeat(3, 2)
    np.save(tmp_path / "image.npy", image)
    subprocess.run([sys.executable, "-c", STANDALONE_SCRIPT], cwd=tmp_path, check=True)
    output = detector(preprocess_frame(image, 128)[0] / 255)[0][0].detach()
    actual = postprocess_predictions(output.T, 0.3).to_rows()
    actual[:, :4] = actual[:, :4].clip(0, 128)
    for name in ("detector.pt.npy", "detector.onnx.npy"):
        assert_same_boxes(actual, np.load(tmp_path / name))


@pytest.fixture
def raw_study(open_study, write_scene_dataset, tmp_path):
    """A finished study of 16-bit, black-hot frames."""
    thermal = write_scene_dataset(tmp_path / "thermal", train=1, val=2, test=3)
    for path in (thermal / "images").iterdir():
        cv2.imwrite(path, 9000 - 4 * read_gray(path).astype(np.uint16))
    color = write_scene_dataset(tmp_path / "color", "color", train=4)
    sources = {"thermal": {"path": thermal, "polarity": "black_hot"}, "color": {"path": color}}
    study = open_study(methods="none", **sources)
    trials = create_trials(study)
    study.run_jobs([trials[0].val, trials[0].test])
    job = create_export_job(study, trials)
    study.run_jobs([job])
    copy_artifacts(job.directory, study.directory / "detector", job.result)
    return study


def test_detect_command_on_raw_files_matches_study(raw_study, tmp_path, capsys):
    image_directory = tmp_path / "thermal" / "images"
    csv_path = tmp_path / "boxes.csv"
    (image_directory / "test_0.png").rename(image_directory / "=1+1.png")
    (image_directory / "corrupt.png").write_text("no image")
    command = ["detect", str(raw_study.directory), str(image_directory)]
    assert main([*command, str(csv_path), "--confidence", "0.001"]) == 1
    assert "corrupt.png" in capsys.readouterr().err
    rows = pd.read_csv(csv_path).groupby("file").get_group("'=1+1.png")
    expected = read_detections(create_trials(raw_study)[0].test.directory)[0]
    assert len(expected) > 0
    assert rows[["x1", "y1", "x2", "y2"]].to_numpy() == pytest.approx(expected.boxes, abs=0.06)
    metadata = json.loads((raw_study.directory / "detector" / "detector.json").read_text())
    assert metadata["input"]["stretch"] == "per_frame"

    existing_path = tmp_path / "notes.csv"
    existing_path.write_text("user data")
    assert (
        main([*command, str(existing_path)])
        == main([*command, str(image_directory / "boxes.csv")])
        == 1
    )
    assert existing_path.read_text() == "user data" and not (image_directory / "boxes.csv").exists()
