import pytest
import torch
from pydantic import ValidationError

from cmst_utils.jobs.keys import serialize_job_argument
from cmst_utils.params.translators import (
    PROFILES,
    PUBLISHED_SCHEDULES,
    TranslatorParams,
    Wct2Settings,
)
from cmst_utils.stylizers.neural import wct2

GENERATOR_COUNT = 11_378_179
DISCRIMINATOR_COUNT = 2_764_737
CYCLEGAN_COUNTS = dict.fromkeys(["to_thermal", "to_visible"], GENERATOR_COUNT)
CYCLEGAN_COUNTS |= dict.fromkeys(["thermal_critic", "visible_critic"], DISCRIMINATOR_COUNT)
CLASSIFIER_COUNT = 682_058 - 7 * 1025  # background, person and car, instead of ten digits
CUT_COUNTS = {
    "to_thermal": GENERATOR_COUNT,
    "thermal_critic": DISCRIMINATOR_COUNT,
    "heads": 560_384,
}
PUBLISHED_COUNTS = {
    "wct2": {"autoencoder": 3_505_740 + 6_601_795},
    "cyclegan": CYCLEGAN_COUNTS,
    "cycada": {**CYCLEGAN_COUNTS, "classifier": CLASSIFIER_COUNT},
    "cycada_supervised": {
        **CYCLEGAN_COUNTS,
        "classifier": CLASSIFIER_COUNT,
        "task_classifier": CLASSIFIER_COUNT,
    },
    "cut": CUT_COUNTS,
    "fastcut": CUT_COUNTS,
    "contrastive_gan": {
        **dict.fromkeys(["to_thermal", "to_visible"], 11_365_633),
        **dict.fromkeys(["thermal_critic", "visible_critic"], 2_762_689),
        **dict.fromkeys(
            ["visible_heads", "thermal_heads"], 560_384 - 66_816
        ),  # no head on the input
    },
    "thermalgan": {
        "to_thermal": 66_994_817 + 66_995_841,
        "means_critic": 2_767_681 - 64 * 16,  # one input channel fewer
        "residual_critic": 2_767_681,
    },
    "infragan": {"to_thermal": 66_994_817, "critic": 138_532_227},
}


def test_paper_profile_matches_published_parameter_counts(harness, method, monkeypatch):
    monkeypatch.setattr(wct2, "load_vgg19", lambda encoder, source: None)
    monkeypatch.setattr(torch.nn.Module, "load_state_dict", lambda *args: None)
    monkeypatch.setattr(
        "cmst_utils.stylizers.neural.networks.layers.spectral_norm", lambda layer: None
    )
    with torch.device("meta"):
        trainer = harness.create_trainer(method, "paper")
    counts = {name: sum(map(torch.numel, n.parameters())) for name, n in trainer.named_children()}
    assert {name: count for name, count in counts.items() if count} == PUBLISHED_COUNTS[method]


def test_published_schedules_override_40_epoch_default():
    def split_epochs(name):
        overrides = {**paper.get(name, {}), **PUBLISHED_SCHEDULES[name]}
        group = getattr(TranslatorParams(**{name: overrides}), name)
        return group.epochs * (1 - group.decay_share), group.epochs * group.decay_share

    paper = PROFILES["paper"]
    assert TranslatorParams(**paper).cut.get_step_count(100) == 4000
    assert {name: split_epochs(name) for name in PUBLISHED_SCHEDULES} == {
        **dict.fromkeys(["cyclegan", "cycada", "thermalgan", "infragan"], (100, 100)),
        **dict.fromkeys(["cut", "contrastive_gan"], (200, 200)),
        "fastcut": (150, 50),
        "wct2": (5, 0),
    }


def test_learning_rate_is_constant_then_decays_to_zero(harness):
    (phase,) = harness.create_trainer("fastcut", warm_up_steps=0).create_phases()
    assert [phase.lr_schedule(progress) for progress in (0, 0.75, 0.875, 1)] == [1, 1, 0.5, 0]


@pytest.mark.parametrize(
    ("profile", "caveats"),
    [
        ("smoke", ["small encoder", ""]),
        ("demo", ["small encoder", ""]),
        ("cpu", ["small encoder", "contrast added"]),
        ("paper", ["", ""]),
    ],
)
def test_reduced_profiles_have_caveats(profile, caveats):
    params = TranslatorParams(**PROFILES[profile])
    assert [params.wct2.caveat, params.infragan.caveat] == caveats


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"cut": {"crop_size": 512}}, "load_size must be at least"),
        ({"thermalgan": {"crop_size": 256}}, "crop_size must be a multiple of 512"),
        ({"infragan": {"working_size": 640}}, "working_size must be a multiple of 512"),
        ({"infragan": {"levels": 5, "crop_size": 96}}, "critic_levels 7"),
        ({"wct2": {"width": 16}}, "VGG-19 has width 64"),
    ],
)
def test_rejects_invalid_sizes(overrides, message):
    with pytest.raises(ValidationError, match=message):
        TranslatorParams(**overrides)


def test_job_key_depends_on_encoder_file_contents(tmp_path):
    def serialize_settings(name, contents):
        (tmp_path / name).write_text(contents)
        return serialize_job_argument(Wct2Settings(encoder_file=tmp_path / name))

    expected = serialize_settings("a.pth", "first")
    assert serialize_settings("b.pth", "first") == expected
    assert serialize_settings("a.pth", "the second") != expected
