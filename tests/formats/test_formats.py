"""Files stored by earlier versions still load. Never edit a sample; add one per format version."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from cmst_utils import CmstError, load_stylizer
from cmst_utils.common.tables import read_table
from cmst_utils.data.sampling import load_gray
from cmst_utils.data.writers.coco import read_frames
from cmst_utils.detectors.serialization import load_detector
from cmst_utils.params.load import load_params
from cmst_utils.reporting.results import gains
from cmst_utils.study.run_directory import get_detection_table_path
from cmst_utils.study.study import Study

SAMPLE = Path(__file__).parent / "1"
RGB = np.arange(12 * 16 * 3).reshape(12, 16, 3).astype(np.uint8)


@pytest.fixture
def run_directory(tmp_path):
    return shutil.copytree(SAMPLE / "run", tmp_path / "run")


@pytest.mark.parametrize("name", ["mlst", "histogram_match", "contrastive_gan", "mlst_object"])
def test_stored_stylizer_reproduces_its_output(name, run_directory):
    image = load_stylizer(run_directory / "stylizers" / name)(RGB, np.array([[2, 1, 9, 11]]), rng=0)
    assert np.abs(image.astype(int) - np.load(SAMPLE / f"{name}.npy")).max() <= 1


def test_stored_run_opens_with_its_job_records(run_directory):
    (frame,) = read_frames(run_directory / "data" / "thermal" / "test.json")
    assert load_gray(frame).shape == (32, 48)
    summary = gains.summarize_scores(read_table(get_detection_table_path(run_directory)))
    assert list(summary.method) == ["none"]
    study = Study(load_params(run_directory / "params.yaml"))
    assert study.directory == run_directory
    (fit_directory,) = run_directory.glob("jobs/fit-mlst-*")
    job = study.get_main_fit("mlst")
    fit_directory.rename(job.directory)  # generated scenes, and so keys, vary by library version
    assert job.is_finished and job.record["inputs"]["settings"] == job.inputs["settings"]


def test_loads_detector_with_stored_tensor_shapes(run_directory):
    """The weights are too large to commit, so the sample stores their names and shapes."""
    (job_directory,) = run_directory.glob("jobs/detector-*")
    shapes = json.loads((SAMPLE / "detector_shapes.json").read_text())
    tensors = {name: torch.ones(shape) for name, shape in shapes.items()}
    save_file(tensors, job_directory / "detector.safetensors")
    model = load_detector(job_directory, "cpu")
    assert model.frame_size == 128 and all((weights == 1).all() for weights in model.parameters())


def test_rejects_newer_format_version(run_directory):
    for file, key in [
        ("provenance.json", "cmst_run_format"),
        ("stylizers/mlst/stylizer.json", "format"),
    ]:
        path = run_directory / file
        path.write_text(json.dumps(json.loads(path.read_text()) | {key: 2}))
    with pytest.raises(CmstError, match="format version 2"):
        Study(load_params(run_directory / "params.yaml"))
    with pytest.raises(CmstError, match="format version 2"):
        load_stylizer(run_directory / "stylizers" / "mlst")


def test_stylizer_files_cannot_execute_code(run_directory):
    path = run_directory / "stylizers" / "mlst" / "stylizer.json"
    path.write_text(path.read_text().replace('"mlst"', '"os:getcwd"'))
    with pytest.raises(CmstError, match="unknown method"):
        load_stylizer(path.parent)
    weights = run_directory / "stylizers" / "contrastive_gan" / "weights.safetensors"
    with weights.open("wb") as file:
        torch.save({"pickled": torch.ones(1)}, file)
    with pytest.raises(CmstError, match="corrupt"):
        load_stylizer(weights.parent)
