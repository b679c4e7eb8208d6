import os

import pytest

from cmst_utils import CmstError
from cmst_utils.jobs.job import Job
from cmst_utils.jobs.local import create_local_workers
from cmst_utils.jobs.pool import Pool
from cmst_utils.jobs.worker import WorkerResources


def test_key_depends_on_file_contents_but_not_path_or_label(tmp_path):
    def compute_key(name, text, label="a", version=1):
        (tmp_path / name).write_text(text)
        return Job("kind", label, print, {"file": tmp_path / name}, tmp_path, version).key

    assert compute_key("one", "same") == compute_key("two", "same", label="b")
    assert (
        len(
            {
                compute_key("one", "same"),
                compute_key("one", "other"),
                compute_key("one", "same", version=2),
            }
        )
        == 3
    )


def test_failures_block_only_their_dependents_and_are_all_reported(tmp_path):
    def append_text(context, text, dependency=None):
        text = (dependency / "text").read_text() + text if dependency else text
        (context.directory / "text").write_text(text)
        return text

    def raise_error(context):
        raise CmstError("expected message")

    def create_job(label, function, **arguments):
        return Job(label, label, function, arguments, tmp_path)

    failing = create_job("failing", raise_error)
    killed = create_job("killed", lambda context: os._exit(9))
    blocked = create_job("blocked", append_text, text="x", dependency=failing)
    second = create_job(
        "second", append_text, text="b", dependency=create_job("first", append_text, text="a")
    )
    pool = Pool(create_local_workers(WorkerResources(), ["cpu"], 2))
    with pytest.raises(CmstError) as error_info:
        pool.run([blocked, killed, second])
    assert "failing: expected message" in str(error_info.value)
    assert "killed: its process died" in str(error_info.value)
    assert second.result == "ab"
    assert not blocked.directory.exists()

    (first,) = second.dependencies
    first_path = first.directory / "text"
    second_path = second.directory / "text"
    modified_time = second_path.stat().st_mtime_ns
    first_path.write_text("")
    pool.run([second])
    assert first_path.read_text() == "a"
    assert second_path.stat().st_mtime_ns == modified_time
