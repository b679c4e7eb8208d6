"""Contract tests for every neural method in the registry."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.stats import wasserstein_distance
from torch import nn

from cmst_utils.common.devices import move_to_device
from cmst_utils.common.errors import CmstError
from cmst_utils.common.runtime import CHECKPOINT_FILE, HISTORY_FILE, RuntimeContext
from cmst_utils.data.pixels.io import read_color, read_gray
from cmst_utils.stylizers.base import FitData
from cmst_utils.stylizers.registry import METHODS
from cmst_utils.stylizers.serialization import load_stylizer, save_stylizer
from cmst_utils.training import train

# Enough steps to fill the image pool, so that resuming has to restore it.
RESUME_OVERRIDES = {"steps": 6, "pool_size": 2}


@pytest.fixture(scope="module")
def fitted_stylizer(harness, method):
    return harness.fit(method, **RESUME_OVERRIDES)


def create_image(height, width):
    return np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)


def have_equal_weights(first, second):
    expected = second.state()[1]
    return all(np.array_equal(array, expected[name]) for name, array in first.state()[1].items())


@pytest.mark.parametrize("size", [(47, 61), (300, 17), (1, 1), (2, 900)])
def test_preserves_image_size(fitted_stylizer, size):
    stylized = fitted_stylizer(create_image(*size))
    assert (stylized.shape, stylized.dtype) == (size, np.uint8)


def test_save_and_load_preserve_output(fitted_stylizer, method, tmp_path):
    save_stylizer(fitted_stylizer, METHODS[method].stylizer, tmp_path)
    rgb = create_image(47, 61)
    assert np.array_equal(load_stylizer(tmp_path)(rgb, rng=3), fitted_stylizer(rgb, rng=3))


def test_threaded_output_matches_serial_output(fitted_stylizer):
    def stylize_image(seed):
        return fitted_stylizer(create_image(30 + seed, 40), rng=seed).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(stylize_image, range(8))) == list(map(stylize_image, range(8)))


class InterruptingContext(RuntimeContext):
    def report_progress(self, done, total):
        if done == total - 2:
            raise InterruptedError


def test_resumed_fit_is_bit_identical(harness, method, fitted_stylizer, tmp_path):
    with pytest.raises(InterruptedError):
        harness.fit(
            method, context=InterruptingContext(tmp_path, checkpoint_seconds=0), **RESUME_OVERRIDES
        )
    assert (tmp_path / CHECKPOINT_FILE).exists()
    context = RuntimeContext(tmp_path, loader_threads=2)
    assert have_equal_weights(
        harness.fit(method, context=context, **RESUME_OVERRIDES), fitted_stylizer
    )
    assert context.resumed_seconds > 0


def test_seed_changes_weights(harness, method, fitted_stylizer):
    assert not have_equal_weights(harness.fit(method, seed=1, **RESUME_OVERRIDES), fitted_stylizer)


def find_redundant_biases(trainer):
    """Return the biases that cancel out: before a norm, or in a difference of two scores."""
    sequences = [module for module in trainer.modules() if isinstance(module, nn.Sequential)]
    layers = [
        layer
        for sequence in sequences
        for layer, next_layer in pairwise(sequence)
        if isinstance(next_layer, nn.GroupNorm | nn.BatchNorm2d)
    ]
    if getattr(trainer.settings, "adversarial", None) == "relativistic":
        layers += [trainer.thermal_critic[-1], trainer.visible_critic[-1]]
    return {layer.bias for layer in layers}


def test_phase_updates_exactly_its_optimizer_parameters(harness, method):
    steps = dict.fromkeys(["steps", "encoder_steps", "classifier_steps"], 4)
    trainer = harness.create_trainer(method, warm_up_steps=0, **steps)
    parameters = dict(trainer.named_parameters())
    redundant_biases = find_redundant_biases(trainer)
    trained = set()
    for phase in (phase for phase in trainer.create_phases() if phase.optimizers):
        optimized = {
            p for optimizer in phase.optimizers for p in optimizer.param_groups[0]["params"]
        }
        optimized = {parameter for parameter in optimized if parameter.requires_grad}
        initial_values = {name: parameter.clone() for name, parameter in parameters.items()}
        train(trainer, [phase], harness.create_context(), seed=0, precision="float32")
        for name, parameter in parameters.items():
            if parameter not in redundant_biases:
                assert torch.equal(parameter, initial_values[name]) != (parameter in optimized), (
                    name
                )
        trained |= optimized
    assert [name for name, p in parameters.items() if p.requires_grad and p not in trained] == []


def test_short_fit_reduces_distance_to_target(harness, method):
    frames = harness.prepared.thermal.val
    color_images = [read_color(frame.visible.path) for frame in frames]
    real = np.stack([read_gray(frame.image.path) for frame in frames]).astype(float)
    sizes = {"width": 8, "critic_width": 8, "load_size": 32, "working_size": 32, "levels": 3}
    schedule = {"steps": 100, "encoder_steps": 40, "learning_rate": 1e-3}
    # The other methods converge within 100 steps without a warm-up.
    schedule["warm_up_steps"] = 60 if method in ("fastcut", "contrastive_gan") else 0

    def stylize_images(stylizer):
        return np.stack([stylizer(rgb, rng=seed) for seed, rgb in enumerate(color_images)])

    learned = stylize_images(
        harness.fit(method, **sizes, **schedule, batch_size=1, precision="float32")
    )
    untrained = stylize_images(harness.fit(method, **sizes, steps=1, warm_up_steps=0))
    gray = np.stack(color_images).mean(3)
    if method != "fastcut":  # FastCUT matches the histogram by now, but not pixel by pixel
        assert np.abs(learned - real).mean() < 0.9 * np.abs(gray - real).mean()
    for baseline in (untrained, gray):
        distances = [wasserstein_distance(x.ravel(), real.ravel()) for x in (learned, baseline)]
        assert distances[0] < 0.8 * distances[1]
    assert learned.std((1, 2)).min() > 0.25 * real.std()


def test_trains_in_bfloat16_with_batches_and_saves_float32(harness, method):
    context = harness.create_context()
    stylizer = harness.fit(method, steps=1, context=context, precision="bfloat16", batch_size=2)
    last_entry = json.loads((context.directory / HISTORY_FILE).read_text())[-1]
    assert all(0 < value < np.inf for name, value in last_entry.items() if name != "phase")
    assert {str(array.dtype) for array in stylizer.state()[1].values()} <= {"float32", "int64"}


def test_steps_avoid_host_device_transfers(harness, method, monkeypatch):
    """The meta device holds no values, so reading one fails, as does mixing in a host tensor."""
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: nullcontext())
    trainer = harness.create_trainer(
        method, batch_size=2, pool_size=1, blocks=1, levels=2, critic_levels=2
    )
    move_to_device(trainer, "meta")
    for phase in trainer.create_phases():
        for optimizer in phase.optimizers:
            monkeypatch.setattr(optimizer, "step", lambda: None)
        batch = phase.sample_batch(0, np.random.default_rng(0))
        losses = phase.step({name: tensor.to("meta") for name, tensor in batch.items()})
        assert all(loss.is_meta and loss.ndim == 0 for loss in losses.values())


def test_rejects_empty_data(harness, method):
    with pytest.raises(CmstError, match="thermal"):
        harness.fit(method, data=FitData())
