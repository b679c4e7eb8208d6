from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import l1_loss, softplus

from cmst_utils.common.errors import CmstError
from cmst_utils.params.translators import ABLATIONS
from cmst_utils.structures.frames import FrameSet
from cmst_utils.stylizers.neural.cyclegan import ImagePool


def run_first_step(trainer):
    """Return the first batch and its losses, without updating the networks."""
    phase = trainer.create_phases()[-1]
    for optimizer in phase.optimizers:
        optimizer.param_groups[0]["lr"] = 0
    batch = phase.sample_batch(0, np.random.default_rng(0))
    trainer.eval()  # freezes the spectral norms' power iteration
    return batch, {name: loss.item() for name, loss in phase.step(batch).items()}


def test_contrastive_gan_losses_match_published_equations(harness):
    gan = harness.create_trainer("contrastive_gan", patches=32 * 32, visible_cycle_weight=3.5)
    batch, losses = run_first_step(gan)
    x = batch["visible"]
    y = batch["thermal"]
    fake_y = gan.to_thermal(x)
    fake_x = gan.to_visible(y)
    margins = [gan.thermal_critic(y) - gan.thermal_critic(fake_y)]
    margins.append(gan.visible_critic(x) - gan.visible_critic(fake_x))

    def compute_patch_nce(output_features, output_heads, input_features, input_heads):
        locations = [torch.arange(features[0, 0].numel()) for features in input_features[1:]]
        queries = output_heads(output_features[1:], locations)
        keys = input_heads(input_features[1:], locations)
        pairs = zip(queries, keys, strict=True)
        return -sum((q[0] @ k[0].T / 0.07).softmax(1).diag().log().mean() for q, k in pairs) / 3

    expected = {
        "adversarial": sum(softplus(margin).mean() for margin in margins),
        "critic": sum(softplus(-margin).mean() for margin in margins),
        "identity": l1_loss(fake_y, x) + l1_loss(fake_x, y),
        "visible_cycle": l1_loss(gan.to_visible(fake_y), x),
        "visible_contrastive": compute_patch_nce(
            gan.to_visible.extract_features(fake_y),
            gan.thermal_heads,
            gan.to_thermal.extract_features(x),
            gan.visible_heads,
        ),
        "thermal_contrastive": compute_patch_nce(
            gan.to_thermal.extract_features(fake_x),
            gan.visible_heads,
            gan.to_visible.extract_features(y),
            gan.thermal_heads,
        ),
    }
    assert losses == pytest.approx({name: loss.item() for name, loss in expected.items()}, rel=1e-4)


def test_cyclegan_losses_match_published_equations(harness):
    gan = harness.create_trainer("cyclegan")
    batch, losses = run_first_step(gan)
    x = batch["visible"]
    y = batch["thermal"]
    fake_y = gan.to_thermal(x)
    fake_x = gan.to_visible(y)
    real = torch.stack([gan.thermal_critic(y), gan.visible_critic(x)])
    fake = torch.stack([gan.thermal_critic(fake_y), gan.visible_critic(fake_x)])
    expected = {
        "adversarial": 2 * ((fake - 1) ** 2).mean(),
        "critic": ((real - 1) ** 2 + fake**2).mean(),
        "cycle": l1_loss(gan.to_visible(fake_y), x) + l1_loss(gan.to_thermal(fake_x), y),
        "identity": l1_loss(gan.to_thermal(y), y) + l1_loss(gan.to_visible(x), x),
    }
    assert losses == pytest.approx({name: loss.item() for name, loss in expected.items()}, rel=1e-3)


def test_contrastive_gan_uses_only_value_channel(harness):
    stylizer = harness.fit("contrastive_gan", restore_detail=False)
    rgb = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    assert np.array_equal(stylizer(rgb), stylizer(rgb.max(2)))
    assert not np.array_equal(stylizer(rgb), stylizer(rgb.min(2)))


@pytest.mark.parametrize("ablation", ABLATIONS)
def test_ablation_changes_weights(harness, ablation):
    fits = [harness.fit("contrastive_gan", **overrides) for overrides in ({}, ABLATIONS[ablation])]
    assert not np.array_equal(*(fit.state()[1]["encoder.4.weight"] for fit in fits))


def test_fastcut_unflips_output_features(harness):
    cut = harness.create_trainer("fastcut", patches=64 * 64)
    cut.to_thermal.extract_features = lambda images: [images]
    cut.to_thermal.decoder = torch.nn.Identity()
    cut.heads.heads = cut.heads.heads[:1]
    images = torch.randn(1, 3, 8, 8)
    unflipped, unflipped_loss = cut.translate_with_loss(images, flip=False)
    flipped, loss = cut.translate_with_loss(images, flip=True)
    assert torch.equal(flipped, unflipped.flip(3))
    assert loss.item() == pytest.approx(unflipped_loss.item(), rel=1e-4)


def test_fit_is_independent_of_pairing(harness):
    train = harness.prepared.thermal.train
    paired_images = [frame.visible for frame in train][::-1]
    mismatched = train.with_frames(
        replace(f, visible=v) for f, v in zip(train, paired_images, strict=True)
    )
    data = harness.create_fit_data("contrastive_gan")
    weights = [
        harness.fit("contrastive_gan", data=replace(data, thermal=f, visible=f.visible)).state()[1]
        for f in (train, mismatched)
    ]
    np.testing.assert_equal(*weights)


def test_warm_up_trains_both_generators_to_reconstruct(harness):
    gan = harness.create_trainer("cyclegan", width=8, load_size=32)
    phase = gan.create_phases()[0]
    rng = np.random.default_rng(0)
    for step in range(60):
        phase.step(phase.sample_batch(step, rng))
    images = phase.sample_batch(0, rng)["visible"]
    for generator in (gan.to_thermal, gan.to_visible):
        assert np.corrcoef(generator(images).detach().flatten(), images.flatten())[0, 1] > 0.6


def test_full_pool_swaps_with_probability_one_half():
    torch.manual_seed(0)
    pool = ImagePool(capacity=5, channels=1, image_size=1)
    outputs = pool(torch.arange(400.0).view(-1, 1, 1, 1)).flatten()
    age = torch.arange(400) - outputs
    assert not age[:5].any()
    assert (age >= 0).all()
    assert (age > 0).float().mean().item() == pytest.approx(0.5, abs=0.08)
    assert (
        len(outputs[age > 0].unique()) == (age > 0).sum()
    )  # a returned image is removed from the pool


@pytest.mark.parametrize(
    ("name", "missing", "source", "message"),
    [
        ("cut", "visible", "visible", "no color images"),
        ("cycada", "color", "both", "no boxes"),
        ("cycada_supervised", "labelled", "both", "real_frames"),
    ],
)
def test_error_names_missing_data(harness, name, missing, source, message):
    with pytest.raises(CmstError, match=message):
        harness.fit(
            name,
            data=replace(harness.create_fit_data(name), **{missing: FrameSet()}),
            source=source,
        )
