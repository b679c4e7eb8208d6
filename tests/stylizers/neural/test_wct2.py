from dataclasses import replace

import numpy as np
import pytest
import torch

from cmst_utils.common.errors import CmstError
from cmst_utils.data.pixels.io import read_color, write_image
from cmst_utils.structures.frames import Frame, FrameSet, ImageFile
from cmst_utils.stylizers.neural.networks.vgg_weights import VGG19_LAYER_INDICES
from cmst_utils.stylizers.neural.networks.wavelet_autoencoder import WaveletEncoder
from cmst_utils.stylizers.neural.wavelet_transfer import WaveletTransfer


@pytest.mark.parametrize("unpooling", ["cat5", "sum"])
def test_output_has_brightness_of_random_reference(harness, tmp_path, unpooling):
    frames = []
    rng = np.random.default_rng(0)
    for intensity in (50, 200):
        path = tmp_path / f"{intensity}.png"
        write_image(path, rng.integers(intensity - 5, intensity + 6, (32, 40), np.uint8))
        frames.append(Frame(ImageFile(path, path.name), 40, 32))
    data = replace(harness.create_fit_data("wct2"), thermal=FrameSet(tuple(frames)))
    options = {"width": 8, "crop_size": 24, "unpooling": unpooling, "precision": "float32"}
    stylizer = harness.fit("wct2", steps=120, data=data, **options)
    color_image = read_color(data.color[0].image.path)
    means = sorted({stylizer(color_image, rng=seed).mean() for seed in range(8)})
    assert means == pytest.approx([50, 200], abs=35)


@pytest.mark.parametrize(
    ("sites", "site_count"),
    [(["encoder", "skips", "decoder"], 16), (["encoder"], 4), (["skips"], 9), (["decoder"], 4)],
)
def test_transfer_with_same_image_equals_reconstruction(harness, sites, site_count):
    torch.manual_seed(0)
    network = WaveletTransfer.create_network(harness.create_settings("wct2", sites=sites))
    image = torch.rand(1, 3, 24, 32)
    network.store_style(1, 2 * image - 1)
    expected = 2 * network.autoencoder(image).clamp(0, 1) - 1
    assert len(network.styles) == site_count
    torch.testing.assert_close(network(2 * image - 1, 1), expected, atol=1e-4, rtol=0)


def test_vgg_file_is_needed_for_fitting_only(harness, tmp_path):
    path = tmp_path / "vgg19.pth"
    layers = WaveletEncoder(64).list_convolutions()
    options = {"encoder": "vgg19", "encoder_file": path, "width": 64, "references": 1}
    options |= {"crop_size": 24, "longest_side": 16, "sites": ["skips"], "precision": "float32"}
    with pytest.raises(CmstError, match="Cannot load VGG-19"):
        harness.fit("wct2", **options)
    state = {}
    for index, layer in zip(VGG19_LAYER_INDICES, layers, strict=True):
        state |= layer.state_dict(prefix=f"features.{index}.")
    torch.save(state, path)
    settings, arrays = harness.fit("wct2", steps=1, **options).state()
    path.unlink()
    loaded = WaveletTransfer.from_state(settings, arrays)
    first_layer = loaded.network.autoencoder.encoder.list_convolutions()[0]
    assert (
        torch.cosine_similarity(first_layer.weight.flatten(1), layers[0].weight.flatten(1)).min()
        > 0.999
    )
    assert settings["encoder_file"] is None
