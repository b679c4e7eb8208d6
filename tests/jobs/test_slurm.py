"""Jobs on a real one-node SLURM, which start_slurm.sh starts."""

import os
import subprocess
import threading
import time
from pathlib import Path

import pytest

from cmst_utils import CmstError
from cmst_utils.jobs import slurm
from cmst_utils.jobs.job import Job
from cmst_utils.jobs.pool import Pool
from cmst_utils.jobs.worker import WorkerResources
from cmst_utils.params.cluster import SlurmSettings
from cmst_utils.params.load import load_params
from cmst_utils.study.grid import create_detection_table, create_trials
from cmst_utils.study.study import Study


def require_slurm(test):
    """These tests cancel and preempt jobs, so they run only on the script's SLURM."""
    config = os.environ.get("SLURM_CONF", "")
    is_test_cluster = Path(config).is_file() and "ClusterName=test\n" in Path(config).read_text()
    skip = pytest.mark.skipif(
        not is_test_cluster, reason="tests/jobs/start_slurm.sh has not been run"
    )
    return pytest.mark.slurm(skip(test))


def create_slurm_pool(**values):
    settings = SlurmSettings(memory_gb=1, **values)
    return Pool(slurm.create_slurm_workers(WorkerResources(), settings, "cpu", 2))


def run_grid(directory, **values):
    grid = {"methods": ["none", "mlst", "mlst_object"], "scenes": {"val": 4, "test": 4}}
    study = Study(load_params("smoke", [{"out_dir": directory, "device": "cpu", **grid, **values}]))
    trials = create_trials(study)
    study.run_jobs(job for trial in trials for job in (trial.val, trial.test))
    weights = [(trial.train.directory / "detector.safetensors").read_bytes() for trial in trials]
    return create_detection_table(study, trials).filter(regex="method|ap50").to_dict(), weights


def test_serial_and_parallel_results_are_identical(tmp_path):
    assert run_grid(tmp_path / "serial", workers=1) == run_grid(tmp_path / "parallel", workers=2)


@require_slurm
def test_local_and_slurm_results_are_identical(tmp_path):
    assert run_grid(tmp_path / "local", workers=1) == run_grid(tmp_path / "slurm", slurm=True)
    assert list(tmp_path.glob("slurm/jobs/detector-*/.slurm/*.out"))


@require_slurm
def test_reports_canceled_and_failed_jobs_and_finishes_the_others(tmp_path, monkeypatch):
    def cancel_current_job(context):
        subprocess.run(["scancel", os.environ["SLURM_JOB_ID"]], check=True)
        time.sleep(60)

    def raise_error(context):
        raise CmstError("expected message")

    monkeypatch.setattr(slurm, "FILE_TIMEOUT_SECONDS", 1)
    functions = {
        "canceled": cancel_current_job,
        "failing": raise_error,
        "broken": lambda context: 1 / 0,
    }
    jobs = [Job(name, name, function, {}, tmp_path) for name, function in functions.items()]
    successful = Job("successful", "successful", lambda context: 7, {}, tmp_path)
    with pytest.raises(CmstError) as error_info:
        create_slurm_pool().run([*jobs, successful])
    assert error_info.match(r"canceled: SLURM job \d+ was canceled")
    assert error_info.match("failing: expected message")
    assert error_info.match(r"broken: SLURM job \d+ failed with ZeroDivisionError")
    assert successful.result == 7


@require_slurm
@pytest.mark.parametrize("cause", ["preemption", "time limit"])
def test_interrupted_job_is_requeued(cause, tmp_path):
    job_id_path = tmp_path / "job_id"

    def sleep_on_first_attempt(context):
        if not job_id_path.exists():
            job_id_path.write_text(os.environ["SLURM_JOB_ID"])
            time.sleep(120)
        return os.environ.get("SLURM_RESTART_COUNT")

    def interrupt_job():
        while not (job_id_path.exists() and job_id_path.read_text()):
            time.sleep(0.2)
        job_id = job_id_path.read_text()
        preempt = ["sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=:"]
        send_signal = ["scancel", "--signal=USR2", job_id]  # SLURM sends this before the limit
        subprocess.run(preempt if cause == "preemption" else send_signal, check=True)

    threading.Thread(target=interrupt_job, daemon=True).start()
    job = Job("long", "long", sleep_on_first_attempt, {}, tmp_path)
    create_slurm_pool().run([job])
    assert job.result == "1"


@require_slurm
def test_rejected_submission_reports_slurm_error(tmp_path):
    with pytest.raises(CmstError, match=r"(?s)SLURM rejected the job.*invalid partition"):
        create_slurm_pool(partition="absent").run([Job("any", "any", print, {}, tmp_path)])


def test_rejects_newline_in_slurm_settings():
    for settings in ({"partition": "a\nrm x"}, {"options": {"a\nrm": "x"}}, {"account": "a\n"}):
        with pytest.raises(CmstError, match="slurm"):
            load_params("smoke", [{"slurm": settings}])
