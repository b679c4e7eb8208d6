import torch
from torch.nn.functional import conv2d, conv_transpose2d

from cmst_utils.stylizers.neural.networks.haar import pool_haar, unpool_haar, upsample_bands

LOW_PASS = torch.tensor([1.0, 1.0])
HIGH_PASS = torch.tensor([-1.0, 1.0])
KERNELS = [
    torch.outer(rows, columns) / 2
    for rows in (LOW_PASS, HIGH_PASS)
    for columns in (LOW_PASS, HIGH_PASS)
]
DEPTHWISE_KERNELS = [kernel.expand(3, 1, 2, 2) for kernel in KERNELS]


def sample_intensities():
    return torch.randint(256, (2, 3, 6, 10)).float()


def test_round_trip_is_exact():
    features = sample_intensities()
    assert torch.equal(unpool_haar(pool_haar(features)), features)


def test_pooling_is_convolution_with_the_haar_kernels():
    features = sample_intensities()
    for band, kernel in zip(pool_haar(features), DEPTHWISE_KERNELS, strict=True):
        assert torch.equal(band, conv2d(features, kernel, stride=2, groups=3))


def test_band_upsampling_is_transposed_convolution():
    bands = pool_haar(sample_intensities())
    upsampled_bands = upsample_bands(bands).chunk(4, 1)
    for upsampled, band, kernel in zip(upsampled_bands, bands, DEPTHWISE_KERNELS, strict=True):
        assert torch.equal(upsampled, conv_transpose2d(band, kernel, stride=2, groups=3))
