import numpy as np
import pytest
import torch

from cmst_utils import FitData
from cmst_utils.common.runtime import RuntimeContext
from cmst_utils.data.generated.scenes import generate_scene
from cmst_utils.evaluation.distances import compute_histogram_distance
from cmst_utils.params.mlst import PROFILES, MlstSettings
from cmst_utils.stylizers.intensity import compute_channel_mean, compute_histogram
from cmst_utils.stylizers.mlst import search

TRANSFORMS = {
    "invert": lambda gray, rng: 255 - gray,
    "solarize": lambda gray, rng: np.where(gray >= 115, 255 - gray, gray),
    "invert_then_contrast": lambda gray, rng: (
        ((255 - gray) * rng.uniform(1, 1.8)).clip(0, 255).astype(np.uint8)
    ),
}


def compute_pixel_distance(first, second):
    """Compare per-image mean outputs, so that two stochastic policies can match."""
    return np.abs(first.mean(1) - second.mean(1)).mean()


def compute_intensity_distance(first, second):
    return compute_histogram_distance(
        *(compute_histogram(outputs.reshape(-1, 96)) for outputs in (first, second))
    )


@pytest.mark.parametrize(
    ("name", "search_type"), [*((name, "sampled") for name in TRANSFORMS), ("solarize", "relaxed")]
)
def test_recovers_known_transform_from_unpaired_images(name, search_type, save_frames, tmp_path):
    rng = np.random.default_rng(0)
    apply_transform = TRANSFORMS[name]
    color_images = [generate_scene(rng, 96, 80).color for _ in range(360)]
    targets = [apply_transform(compute_channel_mean(rgb), rng) for rgb in color_images[160:320]]
    data = FitData(save_frames("color", color_images[:160]), save_frames("targets", targets))
    settings = MlstSettings(**PROFILES["demo"], search=search_type)

    def sample_outputs(transform):
        return np.array([[transform(rgb) for _ in range(32)] for rgb in color_images[320:]])

    target = sample_outputs(lambda rgb: apply_transform(compute_channel_mean(rgb), rng))
    gray = sample_outputs(compute_channel_mean)

    def compute_relative_distance(seed):
        output_directory = tmp_path / f"seed {seed}"
        output_directory.mkdir()
        policy = search.fit_unsupervised(data, settings, seed, RuntimeContext(output_directory))
        sampled = sample_outputs(lambda rgb: policy(rgb, rng=rng))
        metrics = compute_pixel_distance, compute_intensity_distance
        return max(metric(sampled, target) / metric(gray, target) for metric in metrics)

    # About one search in eight converges to a local optimum, depending on the CPU's rounding.
    assert compute_relative_distance(0) < 0.3 or compute_relative_distance(1) < 0.3


def test_dark_targets_do_not_cause_black_outputs(save_frames, tmp_path):
    rng = np.random.default_rng(0)
    color_images = [generate_scene(rng, 96, 80).color for _ in range(20)]
    data = FitData(
        save_frames("color", color_images),
        save_frames("dark", [rgb[..., 0] // 12 + 5 for rgb in color_images]),
    )
    settings = MlstSettings(**{**PROFILES["demo"], "steps": 250, "crop_size": 16})
    policy = search.fit_unsupervised(data, settings, 0, RuntimeContext(tmp_path))
    outputs = np.array([policy(rgb, rng=rng) for rgb in color_images * 10])
    assert outputs.mean() < 0.7 * np.mean(color_images)
    assert (outputs == 0).mean() < 0.2  # 0.05 to 0.10 over seeds; 0.48 without clipping cost


@pytest.fixture
def labeled_data(save_frames):
    rng = np.random.default_rng(0)
    box = [8, 8, 30, 30]
    color_images = save_frames("color", rng.integers(140, 220, (6, 40, 40, 3), np.uint8), box, [0])
    frames = save_frames("frames", rng.integers(35, 115, (6, 40, 40), np.uint8), box, [0])
    return FitData(color_images, frames.without_labels, frames)


@pytest.mark.parametrize("search_type", ["relaxed", "sampled"])
def test_task_weight_changes_policy(search_type, labeled_data, tmp_path):
    def fit_policy(weight):
        settings = MlstSettings(
            **{**PROFILES["smoke"], "search": search_type, "task_weight": weight}
        )
        policy = search.fit_supervised(labeled_data, settings, 0, RuntimeContext(tmp_path))
        return np.stack([policy.chosen, policy.applied, policy.magnitude])

    assert np.array_equal(fit_policy(0.1), fit_policy(0.1))
    assert not np.allclose(fit_policy(0), fit_policy(0.1))


def test_task_loss_is_cross_entropy():
    policy_search = search.PolicySearch(MlstSettings(**PROFILES["smoke"]), 2, "cpu")
    with torch.no_grad():
        policy_search.critic.classify.weight.zero_()
        policy_search.critic.classify.bias.copy_(torch.tensor([1.0, 2, 5]).log())
    losses = policy_search._compute_task_loss(torch.rand(4, 1, 16, 16), torch.tensor([0, 2]))
    assert losses.exp().tolist() == pytest.approx([8, 8 / 5, 8, 8 / 5])
