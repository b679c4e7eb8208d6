"""A study that is killed, interrupted, moved or out of disk space recovers or reports the cause."""

import random
import shutil
import signal
import subprocess
import sys
import time
from collections import namedtuple
from contextlib import suppress

import pandas as pd
import psutil
import pytest
from filelock import FileLock

from cmst_utils import CmstError
from cmst_utils.cli import main
from cmst_utils.common.files import write_text
from cmst_utils.data.pixels.io import read_gray, write_image
from cmst_utils.jobs.job import Job
from cmst_utils.jobs.local import create_local_workers
from cmst_utils.jobs.pool import Pool
from cmst_utils.jobs.worker import WorkerResources
from cmst_utils.params.load import load_params
from cmst_utils.study.grid import create_detection_table, create_trials
from cmst_utils.study.study import Study

PARAMS_YAML = """
profile: smoke
methods: [mlst_supervised, contrastive_gan, mlst_object]
scenes: {train: 8, val: 2, test: 4, color: 8}
detector: {steps: 24}
mlst: {steps: 40}
device: cpu
workers: 1
checkpoint_seconds: 0
"""
TIMEOUT_SECONDS = 240
INTERRUPTIONS = [  # (substring of the command lines to signal, signal, expected message)
    ("", signal.SIGKILL, ""),
    ("cmst_utils.cli", signal.SIGINT, "run the same command to go on"),
    ("ipykernel", signal.SIGKILL, "died"),
    ("LokyProcess", signal.SIGKILL, "its process died"),
]


def start_study(run_directory):
    params_file = run_directory.with_suffix(".yaml")
    params_file.write_text(PARAMS_YAML)
    arguments = ["run", params_file, "--out", run_directory, "--only", "5"]
    return psutil.Popen(
        [sys.executable, "-m", "cmst_utils.cli", *arguments],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def wait_for_checkpoints(process, run_directory, count):
    """Wait until this process has written about `count` checkpoints."""
    new_mtimes = set()
    start_time = time.time_ns()
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while len(new_mtimes) < count:
        assert process.poll() is None and time.monotonic() < deadline
        with suppress(FileNotFoundError):
            mtimes = (
                path.stat().st_mtime_ns for path in run_directory.glob("jobs/*/checkpoint.pt")
            )
            new_mtimes |= {mtime for mtime in mtimes if mtime > start_time}
        time.sleep(0.005)


def wait_for_exit(process):
    deadline = time.monotonic() + 30
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.1)


def read_results(run_directory):
    table = pd.read_csv(run_directory / "results" / "detection.csv").filter(regex="method|ap50")
    paths = [
        *run_directory.glob("jobs/*/*.safetensors"),
        *run_directory.glob("jobs/*/stylizer.json"),
    ]
    return table.to_csv(), {path.relative_to(run_directory): path.read_bytes() for path in paths}


def test_interrupted_study_matches_uninterrupted_study(tmp_path):
    uninterrupted = tmp_path / "uninterrupted"
    interrupted = tmp_path / "interrupted"
    rng = random.Random(0)
    assert start_study(uninterrupted).wait(TIMEOUT_SECONDS) == 0
    for pattern, signal_number, expected_message in INTERRUPTIONS:
        process = start_study(interrupted)
        wait_for_checkpoints(process, interrupted, rng.randint(10, 30))
        time.sleep(rng.random() / 20)
        processes = [*process.children(recursive=True), process]
        for target in [member for member in processes if pattern in " ".join(member.cmdline())]:
            with suppress(psutil.NoSuchProcess):
                target.send_signal(signal_number)
        stderr = process.communicate(timeout=TIMEOUT_SECONDS)[1]
        assert expected_message in stderr and "Traceback" not in stderr
        assert process.returncode != 0
        for member in processes:
            wait_for_exit(member)
        assert not (interrupted / "results" / "detection.csv").exists()
    assert list(interrupted.glob("jobs/*/checkpoint.pt"))
    assert start_study(interrupted).wait(TIMEOUT_SECONDS) == 0
    assert read_results(interrupted) == read_results(uninterrupted)


def test_rejects_concurrent_run_in_same_directory(tmp_path, capsys):
    with FileLock(tmp_path / ".lock"):
        assert main(["run", "smoke", "--out", str(tmp_path)]) == 1
    assert "Another cmst run" in capsys.readouterr().err
    assert not (tmp_path / "params.yaml").exists()


def test_full_disk_is_reported_and_preserves_old_file(tmp_path, monkeypatch):
    def exceed_file_size_limit(context):
        import resource

        write_text(context.directory / "table", "old")
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        write_text(context.directory / "table", "new" * 1000)

    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(0))
    job = Job("big", "big", exceed_file_size_limit, {}, tmp_path)
    with pytest.raises(CmstError, match=r"big: OSError.*The disk is full"):
        Pool(create_local_workers(WorkerResources(), ["cpu"], 1)).run([job])
    assert not job.is_finished
    assert (job.directory / "table").read_text() == "old"
    assert not list(job.directory.glob("*.partial*"))


def run_benchmark(study):
    trials = create_trials(study)
    study.run_jobs(job for trial in trials for job in (trial.val, trial.test))
    return trials, create_detection_table(study, trials).filter(regex="method|ap50")


def test_reruns_jobs_with_empty_record_or_truncated_weights(open_study):
    study = open_study(methods="none")
    (trial,), table = run_benchmark(study)
    (trial.test.directory / "job.json").write_text("")
    assert run_benchmark(study)[1].equals(table)
    (trial.test.directory / "job.json").unlink()
    weights_path = trial.train.directory / "detector.safetensors"
    expected_weights = weights_path.read_bytes()
    weights_path.write_bytes(expected_weights[:1000])
    assert run_benchmark(study)[1].equals(table)
    assert weights_path.read_bytes() == expected_weights


@pytest.fixture
def datasets(tmp_path, write_scene_dataset):
    thermal = write_scene_dataset(tmp_path / "sources" / "thermal", train=1, val=2, test=3)
    color = write_scene_dataset(tmp_path / "sources" / "color", "color", train=4)
    return {"thermal": {"path": thermal}, "color": {"path": color}}


def test_moved_run_resumes_after_dataset_paths_are_updated(open_study, datasets, tmp_path):
    _, table = run_benchmark(open_study(methods=["none", "mlst"], **datasets))
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    sources = (tmp_path / "sources").rename(tmp_path / "moved_sources")
    with pytest.raises(CmstError, match=r"sources.thermal"):
        Study(load_params(moved / "params.yaml"))
    paths = {"thermal": {"path": sources / "thermal"}, "color": {"path": sources / "color"}}
    study = Study(load_params(moved / "params.yaml", [paths]))
    assert all(trial.test.is_finished for trial in create_trials(study))
    assert run_benchmark(study)[1].equals(table)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("file", "expected_finished"),
    [
        ("thermal/images/test_0.png", [True, True, False] * 2),
        ("thermal/images/val_0.png", [True, False, True] * 2),
        ("color/images/train_0.png", [True] * 3 + [False] * 3),
    ],
)
def test_changed_image_invalidates_only_dependent_jobs(
    file, expected_finished, open_study, datasets, tmp_path
):
    run_benchmark(open_study(methods=["none", "gray"], **datasets))
    path = tmp_path / "sources" / file
    write_image(path, read_gray(path) // 2)
    trials = create_trials(open_study(methods=["none", "gray"], **datasets))
    assert [
        job.is_finished for trial in trials for job in (trial.train, trial.val, trial.test)
    ] == expected_finished
    assert len(list(tmp_path.glob("run/jobs/detector-*/job.json"))) == 2
