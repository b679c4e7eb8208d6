import numpy as np
import pytest

from cmst_utils import CmstError, FitData, load_stylizer
from cmst_utils.stylizers import histogram

RGB = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)


def test_gray_equals_rounded_channel_mean():
    mean = np.rint(RGB.mean(2))
    assert np.array_equal(load_stylizer("gray")(RGB), mean)
    assert np.array_equal(load_stylizer("gray_inverted")(RGB), 255 - mean)
    assert np.array_equal(load_stylizer("identity")(RGB), RGB)


def test_thermaldet_inverts_and_stretches_unless_constant():
    rgb = np.full((20, 20, 3), 100, np.uint8)
    assert (load_stylizer("thermaldet")(rgb) == 155).all()
    rgb[:, 10:] = 120
    row = load_stylizer("thermaldet")(rgb)[5]
    assert row[0] == 255 > row[9] > row[10] > row[-1] == 0


def test_histogram_match_is_monotonic_and_matches_reference_quantiles(save_frames):
    reference = np.random.default_rng(1).integers(10, 60, (40, 50), np.uint8)
    stylizer = histogram.fit(FitData(thermal=save_frames("real", [reference])), None, 0, None)
    output = stylizer(RGB)
    quantiles = [0.1, 0.5, 0.9]
    assert np.quantile(output, quantiles) == pytest.approx(np.quantile(reference, quantiles), abs=1)
    assert (np.diff(output.ravel()[RGB.sum(2).ravel().argsort()].astype(int)) >= 0).all()


@pytest.mark.parametrize("image", [RGB / 255, RGB.transpose(2, 0, 1), RGB[:0]])
def test_rejects_non_uint8_rgb_input(image):
    with pytest.raises(CmstError, match="uint8 RGB"):
        load_stylizer("gray")(image)


@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (1, 70000), (766, 301)])
def test_channel_mean_is_exact_for_every_sum(shape):
    sums = np.arange(np.prod(shape)).reshape(shape) % 766
    rgb = np.stack([(sums - 255 * channel).clip(0, 255) for channel in range(3)], 2).astype(
        np.uint8
    )
    assert np.array_equal(load_stylizer("gray")(rgb), np.rint(sums / 3))
