"""A job with a missing or corrupt file is unfinished, whether or not its record has digests."""

import json

import numpy as np
import onnx
import pytest
import torch
from safetensors.numpy import save_file

from cmst_utils.common.files import write_json
from cmst_utils.data.pixels.io import write_image
from cmst_utils.jobs.job import Job
from cmst_utils.jobs.worker import JobPayload, WorkerResources, execute_job

ARRAY = np.arange(4096, dtype=np.uint8).reshape(64, 64)
FILES_BY_KIND = {
    "export": ["detector.pt", "detector.onnx", "detector.safetensors", "detector.json"],
    "detector-none": ["detector.safetensors", "detector.json"],
    "fit-mlst": ["weights.safetensors", "stylizer.json"],
    "score-test": ["detections.npz"],
    "features": ["features.npy"],
    "render-cut": ["images/a.png", "images/b.png"],
}


def write_onnx(path):
    model = onnx.helper.make_model(onnx.helper.make_graph([], "graph", [], []))
    onnx.helper.set_model_props(model, {"task": "detect"})
    onnx.save(model, path)


WRITERS = {
    ".json": lambda path: write_json(path, {"has_weights": True}),
    ".npy": lambda path: np.save(path, ARRAY),
    ".npz": lambda path: np.savez(path, rows=ARRAY),
    ".onnx": write_onnx,
    ".png": lambda path: write_image(path, ARRAY),
    ".pt": lambda path: torch.save(torch.ones(9), path),
    ".safetensors": lambda path: save_file({"weight": ARRAY}, path),
}


def write_missing_files(context, names):
    for path in (context.directory / name for name in names):
        if not path.exists():
            WRITERS[path.suffix](path)
    return {"images": len(names)} if names[0].endswith(".png") else names


def run_job(kind, jobs_directory, has_digests=True):
    job = Job(kind, kind, write_missing_files, {"names": FILES_BY_KIND[kind]}, jobs_directory)
    execute_job(JobPayload.from_job(job), WorkerResources())
    if not has_digests:
        record = {key: value for key, value in job.record.items() if key != "files"}
        (job.directory / "job.json").write_text(json.dumps(record))
    return job


@pytest.mark.parametrize("has_digests", [True, False])
@pytest.mark.parametrize("kind", FILES_BY_KIND)
def test_rewrites_truncated_or_missing_file(kind, has_digests, tmp_path):
    for name in FILES_BY_KIND[kind]:
        for size_fraction in (0, 0.5, 0.9, None):
            job = run_job(kind, tmp_path, has_digests)
            assert job.is_finished
            path = job.directory / name
            size = path.stat().st_size
            if size_fraction is None:
                path.unlink()
            else:
                path.write_bytes(path.read_bytes()[: int(size * size_fraction)])
            assert not job.is_finished
            assert run_job(kind, tmp_path).is_finished
            assert path.stat().st_size == size


def test_detects_modification_of_same_size(tmp_path):
    job = run_job("features", tmp_path)
    np.save(job.directory / "features.npy", ARRAY // 2)
    assert not job.is_finished


def test_interrupted_job_rewrites_truncated_image(tmp_path):
    job = run_job("render-cut", tmp_path)
    (job.directory / "job.json").unlink()
    (job.directory / "images/a.png").write_bytes(b"")
    run_job("render-cut", tmp_path)
    expected_bytes = (job.directory / "images/b.png").read_bytes()
    assert (job.directory / "images/a.png").read_bytes() == expected_bytes
