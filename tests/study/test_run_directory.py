"""A run's results are preserved until results for the same dataset replace them."""

import json
import shutil

import cv2
import numpy as np
import pytest

from cmst_utils import CmstError
from cmst_utils.data.pixels.io import read_gray
from cmst_utils.study.run_directory import (
    NotebookOutputs,
    copy_artifacts,
    initialize_run_directory,
    remove_stale_outputs,
)


@pytest.fixture
def open_site(open_study, write_scene_dataset, tmp_path):
    """Open a study of `SITE/thermal` directories, whose files have the same names."""
    color = write_scene_dataset(tmp_path / "color", "color", count=4, train=4)
    for site, seed in [("a", 10), ("b", 20), ("c", 30)]:
        directory = tmp_path / site / "thermal"
        write_scene_dataset(directory, count=4, train=seed, val=seed + 1, test=seed + 2)

    def open_sites(*sites, window=None, **values):
        thermal = {"path": [tmp_path / site / "thermal" for site in sites], "window": window}
        return open_study(methods="none", thermal=thermal, color={"path": color}, **values)

    return open_sites


def remove_dataset_description(run_directory):
    provenance = json.loads((run_directory / "provenance.json").read_text())
    del provenance["dataset"]
    (run_directory / "provenance.json").write_text(json.dumps(provenance))


@pytest.mark.parametrize("is_described", [True, False])
@pytest.mark.parametrize("is_moved", [True, False])
def test_rejects_different_dataset_and_accepts_moved_dataset(
    is_described, is_moved, open_site, open_study, tmp_path
):
    study = open_site("a")
    (study.directory / "results").mkdir()
    if not is_described:
        remove_dataset_description(study.directory)
    (shutil.move if is_moved else shutil.copytree)(tmp_path / "a", tmp_path / "new")
    expected_params = (study.directory / "params.yaml").read_text()
    with pytest.raises(CmstError, match=r"different thermal dataset.*out_dir"):
        open_site("b")
    with pytest.raises(CmstError, match="than generated scenes"):
        open_study(name="thermal")
    assert (study.directory / "params.yaml").read_text() == expected_params
    assert open_site("new").data.thermal.train.fingerprint == study.data.thermal.train.fingerprint


@pytest.mark.parametrize("window", [None, [7000, 8020]])
def test_recognizes_moved_raw_frames_from_prepared_frames(window, open_site, tmp_path):
    for path in tmp_path.glob("*/thermal/images/*.png"):
        cv2.imwrite(path, 7000 + 4 * read_gray(path).astype(np.uint16))
    study = open_site("a", window=window)
    (study.directory / "results").mkdir()
    remove_dataset_description(study.directory)
    (tmp_path / "a").rename(tmp_path / "new")
    with pytest.raises(CmstError, match="different thermal dataset"):
        open_site("b", window=window)
    moved = open_site("new", window=window)
    assert moved.data.thermal.train.fingerprint == study.data.thermal.train.fingerprint


def test_different_name_reuses_out_dir_only_until_a_job_finishes(open_site):
    open_site("a", name="first")
    study = open_site("b", name="second", also_fit="histogram_match")
    study.run_jobs(study.list_fit_jobs("histogram_match"))
    with pytest.raises(CmstError, match="different thermal dataset"):
        open_site("a", name="first")


def test_dataset_path_can_be_added_or_removed_but_not_replaced(open_site):
    frame_count = len(open_site("a").data.thermal.train)
    assert len(open_site("a", "b").data.thermal.train) == 2 * frame_count
    for sites in (["a", "c"], ["c", "b"], ["b"]):
        with pytest.raises(CmstError, match="different thermal dataset"):
            open_site(*sites)
    assert len(open_site("a").data.thermal.train) == frame_count


@pytest.mark.parametrize("size", [0, 9])
def test_rewrites_truncated_metadata_and_still_checks_dataset(size, open_site):
    study = open_site("a")
    NotebookOutputs(study.directory, "01").register_path("results").mkdir()
    paths = [study.directory / name for name in ("provenance.json", "params.yaml")]
    expected_contents = [path.read_bytes() for path in paths]
    for path in [*paths, study.directory / "jobs/outputs-01.json"]:
        path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(CmstError, match="different thermal dataset"):
        open_site("b")
    open_site("a")
    assert [path.read_bytes() for path in paths] == expected_contents
    assert NotebookOutputs(study.directory, "01").names == set()


def test_rejects_directory_with_empty_provenance(open_study, tmp_path):
    params = open_study().params.model_copy(update={"out_dir": tmp_path / "unrelated"})
    params.out_dir.mkdir()
    for name in ("provenance.json", "params.yaml"):
        (params.out_dir / name).touch()
    with pytest.raises(CmstError, match="something other than a cmst run"):
        initialize_run_directory(params)


def test_removes_stale_outputs_only_after_successful_execution(tmp_path):
    def write_outputs(notebook, *names):
        outputs = NotebookOutputs(tmp_path, notebook)
        for name in names:
            (tmp_path / "temporary").touch()
            (tmp_path / "temporary").replace(outputs.register_path(name))

    def list_outputs():
        return sorted(path.stem for path in tmp_path.glob("*.csv"))

    write_outputs("05", "shared.csv")
    write_outputs("06", "current.csv", "shared.csv", "stale.csv")
    write_outputs("06")
    with pytest.raises(KeyboardInterrupt), remove_stale_outputs(tmp_path, "06"):
        write_outputs("06", "current.csv")
        raise KeyboardInterrupt
    assert list_outputs() == ["current", "shared", "stale"]
    with remove_stale_outputs(tmp_path, "06"):
        write_outputs("06", "current.csv", "new.csv")
    assert list_outputs() == ["current", "new", "shared"]


@pytest.fixture
def copy_fit_version(tmp_path):
    def write_and_copy(version):
        job_directory = tmp_path / "jobs" / f"fit-mlst-{version}"
        job_directory.mkdir(parents=True, exist_ok=True)
        for name in ("weights", "stylizer.json"):
            (job_directory / name).write_text(str(version))
        copy_artifacts(job_directory, tmp_path / "destination", ["weights", "stylizer.json"])

    return write_and_copy


def read_destination(tmp_path):
    return [path.read_text() for path in sorted((tmp_path / "destination").iterdir())]


def test_failed_copy_preserves_destination_files(copy_fit_version, tmp_path, monkeypatch):
    def copy_json_only(source, destination):
        if source.suffix != ".json":
            raise OSError("No space left on device")
        destination.write_bytes(source.read_bytes())

    copy_fit_version(1)
    monkeypatch.setattr(shutil, "copyfile", copy_json_only)
    with pytest.raises(OSError, match="No space"):
        copy_fit_version(2)
    assert read_destination(tmp_path) == ["1", "1"]


def test_backs_up_edited_stylizer_before_replacing_it(copy_fit_version, tmp_path):
    copy_fit_version(1)
    copy_fit_version(2)
    assert read_destination(tmp_path) == ["2", "2"]
    (tmp_path / "destination" / "stylizer.json").write_text("7")
    copy_fit_version(2)
    assert read_destination(tmp_path) == ["7", "2", "2"]
