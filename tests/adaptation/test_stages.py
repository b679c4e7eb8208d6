import pytest

from cmst_utils.adaptation import stages
from cmst_utils.common.runtime import RuntimeContext


def run_stages(directory, monkeypatch, durations):
    """Run three stages that take `durations`, and return the budget of each one that ran."""
    clock = [0]
    monkeypatch.setattr(stages.time, "monotonic", lambda: clock[0])
    weights = {"a": 2, "b": 1, "c": 1}
    runner = stages.StageRunner(RuntimeContext(directory), weights, 100, lambda *_: None)
    budgets = {}

    def run_stage(context):
        name = context.directory.name
        budgets[name] = context.seconds
        clock[0] += durations[name]
        (context.directory / "output").write_text(name)

    for name in weights:
        runner.run_stage(name, run_stage)
    return budgets


def test_unused_time_goes_to_later_stages(tmp_path, monkeypatch):
    budgets = run_stages(tmp_path, monkeypatch, {"a": 20, "b": 50, "c": 1})
    assert budgets == pytest.approx({"a": 50, "b": 40, "c": 30})


def test_only_a_stage_with_a_truncated_file_runs_again(tmp_path, monkeypatch):
    durations = {"a": 20, "b": 50, "c": 1}
    run_stages(tmp_path, monkeypatch, durations)
    assert run_stages(tmp_path, monkeypatch, durations) == {}
    (tmp_path / "b" / "output").write_text("")
    assert run_stages(tmp_path, monkeypatch, durations) == pytest.approx({"b": 40})
