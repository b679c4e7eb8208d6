"""The frames that fit and scoring jobs receive when datasets overlap or are partly labeled."""

import json

import cv2
import numpy as np
import pytest

from cmst_utils.data.pixels.io import read_gray, write_image
from cmst_utils.reporting.results.report import list_limitations
from cmst_utils.study.grid import create_trials
from cmst_utils.study.measures import get_held_out_pairs


def export_window(raw):
    low, high = np.percentile(raw, [35, 90])
    return np.uint8(np.clip((raw - low) / (high - low), 0, 1) * 255)


EXPORTS = {
    "raw": lambda raw: raw,
    "offset": lambda raw: raw + 900,
    "window": export_window,
    "equalized": lambda raw: cv2.equalizeHist(np.uint8((raw - 7000) // 9)),
    "black_hot": lambda raw: 255 - np.uint8((raw - 7000) // 9),
    "jpeg": lambda raw: cv2.imdecode(cv2.imencode(".jpg", np.uint8((raw - 7000) // 9))[1], 0),
}


def convert_to_raw(directory):
    for path in (directory / "images").iterdir():
        cv2.imwrite(str(path), 7000 + 9 * read_gray(path).astype(np.uint16))


def export_frame(source, destination, export):
    cv2.imwrite(str(destination), EXPORTS[export](cv2.imread(str(source), cv2.IMREAD_UNCHANGED)))


@pytest.fixture
def datasets(tmp_path, write_scene_dataset):
    thermal = write_scene_dataset(
        tmp_path / "primary", paired=True, count=4, train=1, val=2, test=3
    )
    convert_to_raw(thermal)
    color = write_scene_dataset(tmp_path / "color", "color", train=4)
    external = write_scene_dataset(
        tmp_path / "external", paired=True, count=4, train=5, val=6, test=7
    )
    return {"thermal": {"path": thermal}, "color": {"path": color}}, thermal, external


def get_stems(frames):
    return [frame.image.path.stem.rpartition("-")[0] for frame in frames]


@pytest.mark.parametrize("export", EXPORTS)
def test_fit_on_excludes_held_out_frames(open_study, datasets, export):
    values, primary, external = datasets
    export_frame(primary / "images/test_1.png", external / "images/train_0.png", export)
    export_frame(primary / "images/val_3.png", external / "images/train_2.png", export)
    study = open_study(
        methods=["histogram_match"], fit_on={"histogram_match": [{"path": external}]}, **values
    )
    frames = study.get_main_fit("histogram_match").arguments["data"].thermal
    assert get_stems(frames) == ["train_1", "train_3"]


@pytest.mark.parametrize("export", EXPORTS)
def test_cameras_exclude_fitted_frames(open_study, datasets, export):
    values, primary, external = datasets
    export_frame(primary / "images/train_2.png", external / "images/test_1.png", export)
    study = open_study(methods=["gray"], cameras={"external": {"path": external}}, **values)
    assert get_stems(get_held_out_pairs(study)["external"][1]) == ["test_0", "test_2", "test_3"]


def test_unlabeled_frames_are_used_by_fits_but_not_detectors(open_study, datasets, tmp_path):
    values, primary, external = datasets
    for index in range(3):
        write_image(
            tmp_path / f"unlabeled/{index}.png", read_gray(external / f"images/train_{index}.png")
        )
    values["thermal"] = {"path": [primary, tmp_path / "unlabeled"]}
    study = open_study(methods=["none", "histogram_match"], real_frames=[2, 100], **values)
    assert study.frame_counts == [2, 4]
    assert len(study.get_main_fit("histogram_match").arguments["data"].thermal) == 7
    for trial in create_trials(study):
        frames = trial.train.arguments["real_frames"]
        assert [frame.is_labeled for frame in frames] == [True] * trial.real_frames
    assert "at most 4 labeled frames. 3 unlabeled" in " ".join(list_limitations(study))
    annotations = json.loads((study.directory / "data/thermal/train.json").read_text())
    assert len(annotations["images"]) == 4


def test_unlabeled_dataset_in_fit_on_adds_no_negatives(open_study, datasets):
    values, primary, external = datasets
    fit_on = {"mlst_supervised": [primary, external / "images"]}
    study = open_study(methods=["mlst_supervised"], fit_on=fit_on, **values)
    data = study.get_main_fit("mlst_supervised").arguments["data"]
    assert len(data.labelled) == 4 and len(data.thermal) > 4
