import pytest
import torch
from torch import nn
from torch.nn.functional import conv2d, instance_norm, interpolate, pad

from cmst_utils.stylizers.neural.networks.crop_classifier import crop_and_resize
from cmst_utils.stylizers.neural.networks.layers import BlurPool, InstanceNorm, apply_spectral_norm
from cmst_utils.stylizers.neural.networks.patch_discriminator import PatchDiscriminator
from cmst_utils.stylizers.neural.networks.patch_heads import PatchHeads, sample_locations
from cmst_utils.stylizers.neural.networks.unet_discriminator import SelfAttention


@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize("training", [True, False])
def test_instance_norm_matches_torch(batch_size, training):
    features = torch.randn(batch_size, 4, 5, 7).to(memory_format=torch.channels_last)
    features.requires_grad_()
    actual = InstanceNorm(4).train(training)(features)
    expected = instance_norm(features)
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(x.sin().sum(), features) for x in (actual, expected)]
    torch.testing.assert_close(*gradients)


def test_blur_pool_is_a_strided_binomial_filter():
    features = torch.randn(2, 1, 7, 10)
    coefficients = torch.tensor([1.0, 2.0, 1.0])
    kernel = torch.outer(coefficients, coefficients)[None, None] / 16
    expected = conv2d(pad(features, (1, 1, 1, 1), "reflect"), kernel, stride=2)
    torch.testing.assert_close(BlurPool()(features), expected)


def test_spectral_norm_of_every_convolution_is_one():
    discriminator = PatchDiscriminator(1, 4, norm=None)
    apply_spectral_norm(discriminator)
    weights = [layer.weight.flatten(1) for layer in discriminator if isinstance(layer, nn.Conv2d)]
    spectral_norms = [torch.linalg.matrix_norm(weight, 2).item() for weight in weights]
    assert spectral_norms == pytest.approx([1] * 5, abs=0.05)


def test_heads_embed_distinct_locations_as_unit_vectors():
    features = torch.randn(2, 3, 4, 5)
    heads = PatchHeads([3], 8)
    (indices,) = sample_locations([features], 256)
    assert sorted(indices.tolist()) == list(range(20))
    (embedded,) = heads([features], [torch.tensor([7])])
    expected = heads.heads[0](features[:, :, 1, 2])
    torch.testing.assert_close(embedded[:, 0], expected / expected.norm(dim=1, keepdim=True))


def test_attention_is_identity_at_zero_gain_and_global_otherwise():
    attention = SelfAttention(8)
    features = torch.randn(1, 8, 6, 4, requires_grad=True)
    assert torch.equal(attention(features), features)
    nn.init.ones_(attention.gain)
    (gradient,) = torch.autograd.grad(attention(features)[..., 0, 0].sum(), features)
    assert gradient[..., 4:, 2:].abs().sum() > 0


def test_32_pixel_box_is_cropped_without_resampling():
    images = torch.randn(2, 3, 64, 128)
    boxes = torch.tensor([[[0.25, 0.5, 0.5, 1.0]], [[0.0, 0.0, 0.25, 0.5]]])
    expected = torch.stack([images[0, :, 32:, 32:64], images[1, :, :32, :32]])
    torch.testing.assert_close(crop_and_resize(images, boxes), expected)


def test_full_image_box_matches_antialiased_resize():
    images = torch.randn(1, 1, 20, 100)
    expected = interpolate(images, (32, 32), mode="bilinear", antialias=True)
    torch.testing.assert_close(crop_and_resize(images, torch.tensor([[[0.0, 0, 1, 1]]])), expected)


def test_attention_preserves_checkpoint_keys():
    expected = {"gain", "query.weight", "key.weight", "value.weight", "output.weight"}
    assert set(SelfAttention(8).state_dict()) == expected
