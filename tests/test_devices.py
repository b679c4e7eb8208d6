"""Training on non-CPU devices: an NVIDIA GPU if available, and the meta device."""

import json
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from cmst_utils.common.devices import move_to_device
from cmst_utils.common.runtime import HISTORY_FILE, RuntimeContext
from cmst_utils.data.sampling import load_color, load_gray
from cmst_utils.detectors.inference import preprocess_frame
from cmst_utils.detectors.serialization import load_detector
from cmst_utils.detectors.yolo.detector import YoloDetector
from cmst_utils.jobs.worker import JobPayload
from cmst_utils.params.detector import PROFILES, DetectorSettings
from cmst_utils.params.load import load_params
from cmst_utils.params.mlst import MlstSettings
from cmst_utils.structures.batches import DetectionBatch
from cmst_utils.study.grid import create_trial, create_trials
from cmst_utils.study.study import Study
from cmst_utils.stylizers.mlst.search import PolicySearch
from cmst_utils.stylizers.registry import METHODS
from cmst_utils.stylizers.serialization import load_stylizer

TRAINED_METHODS = [name for name, m in METHODS.items() if m.recipes and m.recipes[0].trains]
CHECKPOINT_OPTIONS = {"use_cuda_graphs": True, "checkpoint_seconds": 0}


def require_gpu(test):
    skip = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no NVIDIA GPU")
    return pytest.mark.gpu(skip(test))


class InterruptingContext(RuntimeContext):
    def report_progress(self, done, total):
        if done == total - 4:
            raise InterruptedError


def run_job(job, context):
    job.function(context, **JobPayload.from_job(job).arguments)
    return json.loads((context.directory / HISTORY_FILE).read_text())


def assert_histories_close(history, expected, tolerance):
    """GPU reductions are nondeterministic, so two runs agree only within `tolerance`."""
    assert [row["step"] for row in history] == [row["step"] for row in expected]
    for row, expected_row in zip(history, expected, strict=True):
        assert row.pop("phase") == expected_row.pop("phase")  # approx accepts only numbers
        assert row == pytest.approx(expected_row, rel=tolerance, abs=tolerance)


@pytest.fixture
def deterministic_cudnn(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


@require_gpu
@pytest.mark.parametrize("name", TRAINED_METHODS)
def test_fit_resumes_with_cuda_graphs_and_loads_on_cpu(
    name, open_study, tmp_path, deterministic_cudnn
):
    group = METHODS[name].recipes[0].settings
    settings = {"precision": "float32", "steps": 20, "learning_rate": 1e-4}
    study = open_study(methods=name, **{group: settings})
    job = study.get_main_fit(name)
    eager_history = run_job(job, RuntimeContext(tmp_path / "eager", "cuda:0"))
    with pytest.raises(InterruptedError):
        run_job(job, InterruptingContext(tmp_path / "fit", "cuda:0", **CHECKPOINT_OPTIONS))
    context = RuntimeContext(tmp_path / "fit", "cuda:0", loader_threads=2, use_cuda_graphs=True)
    assert_histories_close(run_job(job, context), eager_history, 0.05)
    assert context.resumed_seconds > 0

    color_image = load_color(study.data.color[0])
    stylizer = load_stylizer(context.directory)
    cpu_output = stylizer(color_image, rng=0).astype(int)
    assert np.abs(stylizer.to("cuda:0")(color_image, rng=0) - cpu_output).max() <= 2


@require_gpu
@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_gpu_detector_training_matches_cpu_and_loads_on_cpu(
    optimizer, open_study, tmp_path, deterministic_cudnn
):
    settings = {"steps": 12, "precision": "float32", "learning_rate": 1e-5, "optimizer": optimizer}
    study = open_study(methods="mlst_object", detector=settings)
    job = create_trial(study, "mlst_object", 8, 4, 0).train
    study.run_jobs(job.dependencies)
    with pytest.raises(InterruptedError):
        run_job(job, InterruptingContext(tmp_path / "gpu", "cuda:0", **CHECKPOINT_OPTIONS))
    context = RuntimeContext(tmp_path / "gpu", "cuda:0", loader_threads=2, use_cuda_graphs=True)
    history = run_job(job, context)
    assert_histories_close(history, run_job(job, RuntimeContext(tmp_path / "cpu")), 0.05)

    images, _ = preprocess_frame(load_gray(study.data.thermal.val[0]), 128)
    cpu_output, cuda_output = (
        load_detector(tmp_path / "gpu", device).network(images.to(device) / 255)[0].cpu()
        for device in ("cpu", "cuda:0")
    )
    torch.testing.assert_close(cuda_output, cpu_output, rtol=1e-3, atol=1e-2)


@require_gpu
def test_workers_score_every_method_in_mixed_precision(tmp_path):
    values = {"out_dir": tmp_path, "device": "cuda", "methods": list(METHODS), "workers": 4}
    values["cuda_graphs"] = True
    study = Study(load_params("smoke", [values]))
    trials = create_trials(study)
    study.run_jobs(trial.test for trial in trials)
    assert {trial.train.record["device"][:4] for trial in trials} == {"cuda"}
    assert [0 <= trial.test.result["map50"] <= 1 for trial in trials] == [True] * len(METHODS)


@pytest.fixture
def no_autocast(monkeypatch):
    """The meta device lacks autocast. It fails on any value read and on any host tensor."""
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: nullcontext())


def test_detector_step_has_no_host_synchronization(no_autocast):
    model = YoloDetector(DetectorSettings(**PROFILES["smoke"]), "ab", 64)
    model = move_to_device(model, "meta").train()
    with torch.device("meta"):
        images = torch.zeros(2, 3, 64, 64, dtype=torch.uint8)
        labels = torch.zeros(2, 16, dtype=torch.long)
        batch = DetectionBatch(images, torch.zeros(2, 16, 4), labels, labels == 0, labels == 1)
    sum(model.compute_losses(batch).values()).backward()
    assert all(p.grad.is_meta for p in model.parameters() if p.requires_grad)


@pytest.mark.parametrize("mode", ["sampled", "relaxed"])
def test_search_step_has_no_host_synchronization(mode, no_autocast, monkeypatch):
    monkeypatch.setattr(torch.optim.Adam, "step", lambda self: None)
    search = PolicySearch(MlstSettings(search=mode, critic_width=4), 2, "meta")
    names = ["source", "real", "source_objects", "real_objects"]
    batch = {name: torch.rand(8, 1, 32, 32, device="meta") for name in names}
    losses = search.step({**batch, "labels": torch.zeros(8, dtype=torch.long, device="meta")}, 2)
    assert {name for name, loss in losses.items() if loss.is_meta} == {
        "distance",
        "penalty",
        "task",
    }
