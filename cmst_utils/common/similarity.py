"""PSNR and SSIM between registered images."""

import torch
from torch import Tensor
from torch.nn.functional import conv2d

WINDOW_SIZE = 11
WINDOW_STD = 1.5
MAX_PSNR = 100.0  # replaces infinity, so that means stay finite


def compute_psnr(image: Tensor, target: Tensor) -> Tensor:
    """Peak signal-to-noise ratio in decibels. Maps two (B, 1, H, W) in [0, 1] to (B,)."""
    mse = (image - target).square().mean((1, 2, 3))
    return (-10 * mse.log10()).clamp(max=MAX_PSNR)


def compute_ssim(image: Tensor, target: Tensor) -> Tensor:
    """Structural similarity (Wang et al., 2004, Eq. 13), in an unpadded 11x11 Gaussian window.

    Maps two (B, 1, H, W) in [0, 1] to (B,), differentiably and never in reduced precision.
    """
    dtype = torch.promote_types(image.dtype, torch.float32)
    x = image.to(dtype)
    y = target.to(dtype)
    offsets = torch.arange(WINDOW_SIZE, dtype=dtype, device=x.device) - WINDOW_SIZE // 2
    window = (-offsets.square() / (2 * WINDOW_STD**2)).softmax(0).repeat(5, 1, 1, 1)
    with torch.autocast(x.device.type, enabled=False):
        moments = conv2d(torch.cat([x, y, x * x, y * y, x * y], 1), window, groups=5)
        mean_x, mean_y, xx, yy, xy = conv2d(moments, window.transpose(2, 3), groups=5).unbind(1)
    mean_product = mean_x * mean_y
    squared_means = mean_x.square() + mean_y.square()
    luminance = (2 * mean_product + 0.01**2) / (squared_means + 0.01**2)
    structure = (2 * (xy - mean_product) + 0.03**2) / (xx + yy - squared_means + 0.03**2)
    return (luminance * structure).mean((1, 2))
