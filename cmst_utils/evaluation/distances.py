"""Distances between sets of images that need not be paired."""

import numpy as np


def compute_histogram_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the Wasserstein-1 distance between two histograms, in 8-bit intensity units."""
    return float(np.abs(np.cumsum(first - second)).sum())


def compute_kernel_distance(first: np.ndarray, second: np.ndarray) -> float:
    """KID (Bińkowski et al., 2018): the unbiased squared MMD of (N, D) and (M, D) features
    under the kernel (x·y / D + 1)³. For identical distributions it is near 0 and may be < 0."""

    def average_kernel(x: np.ndarray, y: np.ndarray, skip_diagonal: bool) -> float:
        kernel = (x.astype(float) @ y.T.astype(float) / x.shape[1] + 1) ** 3
        return kernel[~np.eye(len(x), dtype=bool)].mean() if skip_diagonal else kernel.mean()

    within = average_kernel(first, first, True) + average_kernel(second, second, True)
    return float(within - 2 * average_kernel(first, second, False))
