from collections import Counter

import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn
from torchvision.models.vgg import cfgs, make_layers
from torchvision.transforms.functional import normalize

from cmst_utils.common.errors import CmstError
from cmst_utils.stylizers.neural.networks.vgg_weights import load_vgg19
from cmst_utils.stylizers.neural.networks.wavelet_autoencoder import (
    WaveletAutoencoder,
    WaveletEncoder,
)


@pytest.fixture(scope="module")
def vgg():
    """torchvision's VGG-19 up to relu4_1, with random weights and reflection padding."""
    network = nn.ModuleDict({"features": make_layers(cfgs["E"][:12])})
    for layer in network.features:
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
            layer.padding_mode = "reflect"
    return network


@pytest.mark.parametrize("source", ["vgg.pth", "vgg.safetensors", "name"])
def test_encoder_matches_torchvision_vgg_with_haar_pooling(vgg, source, tmp_path, monkeypatch):
    encoder = WaveletEncoder(64)
    images = torch.rand(1, 3, 16, 24)
    if source == "name":
        monkeypatch.setattr(timm, "create_model", lambda name, pretrained: pretrained and vgg)
        load_vgg19(encoder, source)
    else:
        (torch.save if source == "vgg.pth" else save_file)(vgg.state_dict(), tmp_path / source)
        load_vgg19(encoder, tmp_path / source)
    low_band = nn.AvgPool2d(2, divisor_override=2)
    layers = [low_band if isinstance(layer, nn.MaxPool2d) else layer for layer in vgg.features]
    expected = nn.Sequential(*layers)(
        normalize(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    )
    torch.testing.assert_close(encoder(images).features[-1], expected, rtol=1e-3, atol=1e-3)


def test_rejects_invalid_weights_with_hint(tmp_path):
    encoder = WaveletEncoder(64)
    path = tmp_path / "vgg.pth"
    with pytest.raises(CmstError, match=r"Cannot load VGG-19.*encoder to small"):
        load_vgg19(encoder, "no_such_model")
    path.write_text("not weights")
    with pytest.raises(CmstError, match=r"Cannot load VGG-19.*encoder_file"):
        load_vgg19(encoder, path)
    torch.save({"conv1.weight": torch.zeros(1)}, path)
    with pytest.raises(CmstError, match="does not contain VGG-19"):
        load_vgg19(encoder, path)


def test_normalization_scales_channel_means_to_one():
    encoder = WaveletEncoder(4)
    images = torch.rand(4, 3, 32, 32)
    before = encoder(images).features
    encoder.normalize_activations(images)
    for old, new in zip(before, encoder(images).features, strict=True):
        means = old.mean((0, 2, 3))
        active = means > 0.26 * means.mean()
        expected = old[:, active] / means[active, None, None]
        torch.testing.assert_close(new[:, active], expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("concatenate", "first_height"), [(True, 16), (False, 8)])
def test_hook_output_affects_result_at_every_site(concatenate, first_height):
    autoencoder = WaveletAutoencoder(4, concatenate)
    images = torch.rand(1, 3, 16, 24)
    calls = []

    def record_call(site_type, features):
        calls.append((site_type, features))
        return features

    output = autoencoder(images, record_call)
    site_counts = Counter(site_type for site_type, _ in calls)
    assert site_counts == {"encoder": 3, "skips": 9, "bottleneck": 1, "decoder": 3}
    assert next(f for site_type, f in calls if site_type == "encoder").shape[2] == first_height
    gradients = torch.autograd.grad(output.sum(), [features for _, features in calls])
    assert all(gradient.any() for gradient in gradients)
