"""Test frames and labels outside the sample affect no weights and no model selection."""

import json

import pytest

from cmst_utils.reporting.results import gains
from cmst_utils.study.grid import create_detection_table, create_trials
from cmst_utils.study.tuning import tune_settings
from cmst_utils.stylizers.registry import METHODS


@pytest.fixture
def write_datasets(tmp_path, write_scene_dataset):
    def write_domains(name, **seeds):
        splits = {"train": 1, "val": 2, "test": 3, **seeds}
        thermal = write_scene_dataset(tmp_path / name, paired=True, **splits)
        color = write_scene_dataset(tmp_path / "color", "color", train=4)
        return {"thermal": {"path": thermal}, "color": {"path": color}}

    return write_domains


def get_training_keys(study):
    return {(trial.method, trial.seed): trial.train.key for trial in create_trials(study)}


def test_test_split_affects_no_weights_and_no_selection(open_study, write_datasets):
    def run_study(name, test_seed):
        methods = ["none", "histogram_match", "mlst_supervised", "contrastive_gan"]
        tuning = {"detector": {"learning_rate": [0.001, 0.01]}, "mlst": {"stages": [1, 2]}}
        datasets = write_datasets(name, test=test_seed)
        study = open_study(f"{name}-run", methods=methods, tuning=tuning, **datasets)
        tuning_table = tune_settings(study)
        trials = create_trials(study)
        study.run_jobs(job for trial in trials for job in (trial.val, trial.test))
        paths = [
            *study.directory.glob("jobs/*/*.safetensors"),
            *study.directory.glob("jobs/*/stylizer.json"),
        ]
        weights = {path.relative_to(study.directory): path.read_bytes() for path in paths}
        summary = gains.summarize_scores(create_detection_table(study, trials))
        best_method = gains.select_best_by_validation(summary).method
        return (weights, tuning_table.to_dict(), study.tuned, best_method), trials[0].test.key

    first_results, first_test_key = run_study("a", 3)
    second_results, second_test_key = run_study("b", 30)
    assert len(first_results[0]) >= 10
    assert first_results == second_results
    assert first_test_key != second_test_key


def test_training_keys_do_not_depend_on_held_out_frames(open_study, write_datasets):
    first = open_study("a-run", methods=list(METHODS), **write_datasets("a"))
    second = open_study("b-run", methods=list(METHODS), **write_datasets("b", val=20, test=30))
    assert get_training_keys(first) == get_training_keys(second)


def test_training_keys_depend_only_on_sampled_labels(open_study, write_datasets, tmp_path):
    values = {"methods": list(METHODS), "real_frames": 3, **write_datasets("a")}
    study = open_study(**values)
    original_keys = get_training_keys(study)
    sample = study.sample_labeled_frames(3, 0)
    fingerprints = {t.train.arguments["real_frames"].fingerprint for t in create_trials(study)}
    assert fingerprints == {sample.unpaired.fingerprint}
    sampled_digests = {frame.image.digest for frame in sample}
    is_sampled = [frame.image.digest in sampled_digests for frame in study.data.thermal.train]

    def swap_classes(in_sample):
        path = tmp_path / "a" / "train.json"
        content = json.loads(path.read_text())
        for annotation in content["annotations"]:
            annotation["category_id"] ^= is_sampled[annotation["image_id"]] == in_sample
        path.write_text(json.dumps(content))
        return get_training_keys(open_study(**values))

    assert swap_classes(in_sample=False) == original_keys
    assert not set(swap_classes(in_sample=True).values()) & set(original_keys.values())


def test_unpaired_fit_receives_no_pairing(open_study, write_datasets):
    study = open_study(methods=["contrastive_gan"], **write_datasets("a"))
    data = study.get_main_fit("contrastive_gan").arguments["data"]
    assert not data.thermal.pairs and not data.labelled and not data.color.box_count
    paired_digests = [frame.visible.digest for frame in study.data.thermal.train]
    actual_digests = [frame.image.digest for frame in data.visible]
    assert actual_digests == sorted(paired_digests) != paired_digests
