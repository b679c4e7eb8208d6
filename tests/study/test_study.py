import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cmst_utils import CmstError, load_stylizer
from cmst_utils.data.pixels.io import write_image
from cmst_utils.data.sampling import load_gray
from cmst_utils.params.load import load_params
from cmst_utils.params.translators import ABLATIONS
from cmst_utils.study import measures
from cmst_utils.study.grid import create_detection_table, create_trials, get_benchmark_skip_reason
from cmst_utils.study.study import Study
from cmst_utils.study.tuning import tune_settings
from cmst_utils.stylizers.registry import METHODS

EXAMPLE_PLUGIN = Path(__file__).parents[2] / "docs" / "examples" / "warm_objects.py"
LOAD_STYLIZERS_SCRIPT = """
import sys, numpy as np, cmst_utils
for directory in sys.argv[1:]:
    for shape in [(47, 61), (300, 17), (1, 1)]:
        output = cmst_utils.load_stylizer(directory)(np.full((*shape, 3), 99, np.uint8))
        assert (output.shape, output.dtype) == (shape, np.uint8), directory
"""


@pytest.fixture
def datasets(tmp_path, write_scene_dataset):
    thermal = write_scene_dataset(tmp_path / "thermal", train=1, val=2, test=3)
    color = write_scene_dataset(tmp_path / "color", "color", train=4)
    return {"thermal": {"path": thermal}, "color": {"path": color}}


def run_benchmark(study):
    trials = create_trials(study)
    study.run_jobs(job for trial in trials for job in (trial.val, trial.test))
    return create_detection_table(study, trials)


def test_every_method_is_scored_and_its_stylizer_loads_in_a_new_process(open_study):
    study = open_study(methods=list(METHODS), scenes={"val": 2, "test": 2})
    table = run_benchmark(study).set_index("method")
    assert list(table.index) == list(METHODS)
    assert table.map50.notna().all()
    assert "small encoder" in table.note["wct2"]
    weights = {path.read_bytes() for path in study.directory.glob("jobs/*/detector.safetensors")}
    assert len(weights) == len(METHODS)

    directories = sorted((study.directory / "stylizers").iterdir())
    fitted = [name for name, method in METHODS.items() if any(r.fit for r in method.recipes)]
    assert [path.name for path in directories] == sorted(fitted)
    subprocess.run([sys.executable, "-c", LOAD_STYLIZERS_SCRIPT, *directories], check=True)


def test_grid_reuses_jobs_that_do_not_depend_on_an_axis(open_study):
    axes = {"seeds": [0, 1], "real_frames": [4, "all", 999], "synthetic_per_batch": [1, 4]}
    study = open_study(methods=["none", "mlst", "mlst_supervised"], **axes)
    trials = create_trials(study)

    def count_trials_and_fits(method):
        selected = [trial for trial in trials if trial.method == method]
        return len(selected), len(
            {dependency.key for trial in selected for dependency in trial.train.dependencies}
        )

    assert [count_trials_and_fits(method) for method in study.methods] == [(4, 0), (8, 1), (8, 4)]


def test_changed_setting_invalidates_only_affected_jobs(open_study):
    def get_keys(**values):
        study = open_study(methods=["none", "mlst"], **values)
        return np.array(
            [study.get_main_fit("mlst").key, *(trial.test.key for trial in create_trials(study))]
        )

    assert (get_keys() == get_keys(workers=2, name="renamed", cut={"steps": 3})).all()
    assert (get_keys() == get_keys(mlst={"stages": 2})).tolist() == [False, True, False]
    assert (get_keys() == get_keys(detector={"steps": 3})).tolist() == [True, False, False]


def test_saved_params_reproduce_job_keys(open_study):
    study = open_study(methods=list(METHODS))
    reopened = Study(load_params(study.directory / "params.yaml"))
    expected_keys = [trial.test.key for trial in create_trials(study)]
    assert [trial.test.key for trial in create_trials(reopened)] == expected_keys


def test_tuning_selects_best_value_and_applies_detector_settings_to_all_methods(
    open_study, monkeypatch
):
    def read_score(context, detector, frames, miss_rate):
        return {"map50": float((detector / "score").read_text())}

    def write_score(context, settings, stylizer_fit=None, **_):
        stages = len(load_stylizer(stylizer_fit).chosen) if stylizer_fit else 0
        (context.directory / "score").write_text(str(-abs(settings.mosaic - 0.2) - abs(stages - 2)))

    monkeypatch.setattr("cmst_utils.study.grid.run_scoring_job", read_score)
    monkeypatch.setattr("cmst_utils.study.grid.run_training_job", write_score)
    tuning = {"detector": {"mosaic": [0, 0.25, 1]}, "mlst": {"stages": [1, 2, 3]}}
    study = open_study(methods=["none", "gray", "mlst"], tuning=tuning)
    table = tune_settings(study)
    assert table[table.kept].value.tolist() == ["0.25", "2"]
    assert {trial.train.arguments["settings"].mosaic for trial in create_trials(study)} == {0.25}
    assert study.get_main_fit("mlst").arguments["settings"].stages == 2


def test_rejects_paired_method_without_pairs_before_training(open_study, datasets, tmp_path):
    with pytest.raises(CmstError, match=r"infragan needs registered.*fit_on\.infragan"):
        open_study(methods=["none", "infragan"], **datasets)
    assert not (tmp_path / "run" / "jobs").exists()


def test_fit_on_concatenates_training_frames_except_held_out_ones(
    open_study, datasets, write_scene_dataset, tmp_path
):
    paired = write_scene_dataset(tmp_path / "paired", paired=True, train=5, val=6, test=7)
    overlapping = write_scene_dataset(tmp_path / "overlapping", count=10, train=3, val=8, test=9)
    fit_on = {"infragan": paired, "mlst": [datasets["thermal"]["path"], paired, overlapping]}
    study = open_study(methods=["infragan", "mlst"], fit_on=fit_on, **datasets)
    frame_counts = [
        len(study.get_main_fit(name).arguments["data"].thermal) for name in study.methods
    ]
    assert frame_counts == [8, 8 + 8 + 2]


def test_saved_stylizer_is_reused_by_another_study(open_study, datasets):
    first = open_study("first", methods=["mlst"])
    first.run_jobs(first.list_fit_jobs("mlst"))
    saved = {"imported": first.directory / "stylizers" / "mlst"}
    second = open_study(methods=["none"], saved_stylizers=saved, **datasets)
    assert list(run_benchmark(second).method) == ["none", "imported"]
    assert not list(second.directory.glob("jobs/fit-*"))
    assert second.load_stylizer("imported").state() == first.load_stylizer("mlst").state()


def test_externally_stylized_images_are_benchmarked(open_study, datasets, tmp_path):
    values = {"methods": ["none"], "stylized_folders": {"tool": tmp_path / "tool"}, **datasets}
    for index in range(7):
        write_image(tmp_path / "tool" / f"train_{index}.bmp", np.full((40, 48), index, np.uint8))
    with pytest.raises(CmstError, match=r"lacks 1 of the 8.*train_7"):
        open_study(**values)
    write_image(tmp_path / "tool" / "train_7.bmp", np.full((48, 16), 7, np.uint8))
    with pytest.raises(CmstError, match="different aspect ratio"):
        open_study(**values)
    write_image(tmp_path / "tool" / "train_7.bmp", np.full((40, 48), 7, np.uint8))

    study = open_study(**values)
    for source, stylized in zip(study.data.color, study.get_color_frames("tool"), strict=True):
        assert np.array_equal(source.boxes, stylized.boxes)
        assert (load_gray(stylized) == int(source.image.path.stem[-1])).all()
    assert list(run_benchmark(study).method) == ["none", "tool"]


def test_documented_plugin_is_benchmarked_and_invalidated_when_edited(open_study, tmp_path):
    plugin = tmp_path / "plugin.py"
    plugin.write_text(EXAMPLE_PLUGIN.read_text())
    try:
        study = open_study(plugins=plugin, methods=["none", "warm_objects"])
        assert list(run_benchmark(study).method) == ["none", "warm_objects"]
        stylizer = load_stylizer(study.directory / "stylizers" / "warm_objects")
        output = stylizer(np.full((20, 20, 3), 200, np.uint8), np.array([[5, 5, 10, 10]]))
        assert output[7, 7] >= output[0, 0] + 19
        assert output[0, 0] == pytest.approx(stylizer.level, abs=1)

        plugin.write_text(EXAMPLE_PLUGIN.read_text().replace("20, 60", "30, 60"))
        edited = open_study(plugins=plugin, methods=["none", "warm_objects"])
        assert [trial.train.is_finished for trial in create_trials(edited)] == [True, False]
    finally:
        METHODS.pop("warm_objects", None)


def test_fidelity_table_includes_controls_cameras_and_ablations(
    open_study, write_scene_dataset, tmp_path
):
    camera = write_scene_dataset(tmp_path / "camera", paired=True, count=3, test=5)
    study = open_study(methods=["gray"], ablations=True, cameras={"external": camera})
    comparisons = measures.create_fidelity_jobs(study)
    study.run_jobs(row.job for row in comparisons)
    table = measures.create_fidelity_table(study, comparisons)
    rows = table[table.dataset == "external"].set_index("method")
    ablations = [f"contrastive_gan {name}" for name in ABLATIONS]
    assert list(rows.index) == [
        "v_channel",
        "constant_gray",
        "gray",
        "contrastive_gan",
        *ablations,
    ]
    assert (rows.pairs == 3).all()
    assert rows.psnr.is_unique


def test_skips_steps_that_need_labels_on_unlabeled_data(open_study, datasets):
    unlabeled_datasets = {
        domain: {"path": values["path"] / "images"} for domain, values in datasets.items()
    }
    study = open_study(methods=["none", "mlst", "mlst_supervised"], **unlabeled_datasets)
    assert study.methods == ["none", "mlst"]
    assert "needs labels" in study.skip_reasons["mlst_supervised"]
    assert "needs labels" in get_benchmark_skip_reason(study)


@pytest.mark.parametrize("paired", [False, True])
def test_benchmarks_only_methods_without_stylizer_if_color_path_is_unset(
    paired, open_study, write_scene_dataset, tmp_path
):
    thermal = write_scene_dataset(tmp_path / "thermal", paired=paired, train=1, val=2, test=3)
    skipped = ["gray", "histogram_match", "mlst", "mlst_style_aug", "mlst_object", "msrs_mlst"]
    study = open_study(methods=["none", *skipped, "aug", "mlst_aug"], thermal={"path": thermal})
    assert get_benchmark_skip_reason(study) is None
    table = run_benchmark(study)
    assert list(table.method) == ["none", "aug", "mlst_aug"]
    assert table.map50.between(0, 1).all()
    assert set(study.skip_reasons) == set(skipped)
    assert all("color.path is not set" in reason for reason in study.skip_reasons.values())
    stylizing = measures.select_stylizing_methods(study, study.methods)
    assert stylizing == (["gray", "histogram_match", "mlst", "msrs_mlst"] if paired else [])

    study = open_study(methods=["gray"], thermal={"path": thermal})
    assert "Set color.path" in get_benchmark_skip_reason(study)


def test_embedding_uses_paired_images_if_color_path_is_unset(
    open_study, write_scene_dataset, tmp_path
):
    thermal = write_scene_dataset(tmp_path / "thermal", paired=True, train=1, val=2, test=3)
    study = open_study(methods=["none", "gray"], thermal={"path": thermal})
    job = measures.create_embedding_job(study, create_trials(study)[0], "gray")
    assert [len(features.arguments["frames"]) for features in job.dependencies] == [8] * 4


def test_does_not_write_to_unrelated_directory_or_dataset(open_study, datasets, tmp_path):
    (tmp_path / "unrelated").mkdir()
    (tmp_path / "unrelated" / "params.yaml").write_text("unrelated")
    with pytest.raises(CmstError, match="something other than a cmst run"):
        open_study("unrelated")
    assert [path.read_text() for path in (tmp_path / "unrelated").iterdir()] == ["unrelated"]
    with pytest.raises(CmstError, match="never written to"):
        open_study("thermal/run", **datasets)
    assert not (tmp_path / "thermal" / "run").exists()
