"""A finished study of 16-bit frames, stored by version 0.1.0 together with its datasets."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from cmst_utils.cli import main
from cmst_utils.common.tables import read_table
from cmst_utils.params.load import load_params
from cmst_utils.study.grid import create_detection_table, create_trials
from cmst_utils.study.study import Study

SAMPLE = Path(__file__).parent / "1" / "raw_study"


@pytest.fixture(autouse=True)
def _copy_sample(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLE, tmp_path / "study"))


def test_stored_detector_returns_its_stored_detections():
    assert main(["detect", "run", "thermal/images", "new.csv", "--confidence", "0.1"]) == 0
    actual, expected = (pd.read_csv(name) for name in ("new.csv", "boxes.csv"))
    pd.testing.assert_series_equal(actual.confidence, expected.confidence, atol=2e-4, rtol=0)
    pd.testing.assert_frame_equal(actual, expected, atol=0.11, rtol=0)  # boxes have one decimal


@pytest.mark.parametrize("params_file", ["study.yaml", "run/params.yaml"])
def test_stored_jobs_keep_their_keys_and_results(params_file):
    study = Study(load_params(params_file))
    (trial,) = create_trials(study)
    assert all(
        job.is_finished for job in (*trial.train.dependencies, trial.train, trial.val, trial.test)
    )
    expected = read_table(SAMPLE / "run" / "results" / "detection.csv")
    actual = create_detection_table(study, [trial])[expected.columns]
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False)
