import tracemalloc

import numpy as np
import pytest

from cmst_utils.data.sampling import resize_image
from cmst_utils.stylizers.neural.resolution import enforce_min_contrast, restore_resolution

OBJECT_SLICES = np.s_[101:104, 61:63]


@pytest.fixture
def source_image():
    """A color image with one step edge, and an object smaller than one pixel after resizing."""
    image = np.full((240, 320, 3), 80, np.uint8)
    image[:, 200:] = 160
    image[OBJECT_SLICES] = 200
    return image


@pytest.mark.parametrize("gain", [0.5, -0.5])
def test_restores_small_object_with_network_gain(source_image, gain):
    resized = resize_image(source_image, 32, 32)
    stylized = (128 + gain * resized.mean(2)).astype(np.float32)
    restored = restore_resolution(stylized, resized, source_image, restore_detail=True)
    upsampled = restore_resolution(stylized, resized, source_image, restore_detail=False)
    np.testing.assert_allclose(restored, 128 + gain * source_image.mean(2), atol=1)
    assert abs(upsampled[OBJECT_SLICES].mean() - upsampled[0, 0]) < 6


def test_constant_output_gets_min_contrast(source_image):
    stylized = enforce_min_contrast(np.full((240, 320), 30, np.float32), source_image, min_gain=0.2)
    assert stylized[OBJECT_SLICES].mean() - stylized[100, 60] == pytest.approx(0.2 * 120, abs=0.5)
    assert stylized[0, 0] == pytest.approx(30)


def test_output_with_enough_contrast_is_unchanged(source_image):
    stylized = 200 - 0.5 * source_image[..., 0].astype(np.float32)
    assert np.array_equal(enforce_min_contrast(stylized, source_image, min_gain=0.2), stylized)


@pytest.mark.parametrize("name", ["contrastive_gan", "wct2"])
def test_large_image_is_downsampled_before_network(harness, name):
    stylizer = harness.fit(name)
    image = np.zeros((3000, 4000, 3), np.uint8)
    input_sizes = []
    stylizer.network.register_forward_pre_hook(
        lambda _, inputs: input_sizes.extend(inputs[0].shape)
    )
    tracemalloc.start()
    stylized = stylizer(image)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert stylized.shape == (3000, 4000)
    assert max(input_sizes) <= 96
    assert peak_bytes < 8 * image.nbytes
