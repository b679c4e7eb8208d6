"""WCT2's stylizer (Yoo et al., 2019): whitening and coloring of an autoencoder's features."""

from collections.abc import Iterable
from typing import Self, cast

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from cmst_utils.data.sampling import resize_image
from cmst_utils.params.translators import Wct2Settings
from cmst_utils.stylizers.neural.batches import to_signed_tensor
from cmst_utils.stylizers.neural.networks.wavelet_autoencoder import STRIDE, WaveletAutoencoder
from cmst_utils.stylizers.neural.networks.whitening import compute_statistics, whiten_and_color
from cmst_utils.stylizers.neural.resolution import restore_resolution
from cmst_utils.stylizers.neural.translator import NetworkStylizer

MIN_INPUT_SIZE = 2 * STRIDE  # the bottleneck needs several pixels to have a covariance


class StyleStatistics(nn.Module):
    """Each reference image's feature mean and covariance square root, at one transfer site."""

    means: Tensor
    roots: Tensor

    def __init__(self, reference_count: int, channels: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(reference_count, channels))
        self.register_buffer("roots", torch.zeros(reference_count, channels, channels))


class StyleTransfer(nn.Module):
    """An autoencoder with stored style statistics. Images are (1, 3, H, W) in [-1, 1]."""

    def __init__(self, settings: Wct2Settings, autoencoder: WaveletAutoencoder) -> None:
        super().__init__()
        self.settings = settings
        self.autoencoder = autoencoder
        self.site_types: set[str] = set(settings.sites)
        if self.site_types & {"encoder", "decoder"}:
            self.site_types.add("bottleneck")
        zeros = next(autoencoder.parameters()).new_zeros(1, 3, MIN_INPUT_SIZE, MIN_INPUT_SIZE)
        channel_counts = [features.shape[1] for features in self._extract_features(zeros)]
        self.styles = nn.ModuleList(StyleStatistics(settings.references, n) for n in channel_counts)

    @torch.no_grad()
    def _extract_features(self, image: Tensor) -> list[Tensor]:
        site_features = []

        def record_features(site_type: str, features: Tensor) -> Tensor:
            if site_type in self.site_types:
                site_features.append(features)
            return features

        self.autoencoder((image + 1) / 2, record_features)
        return site_features

    def store_style(self, reference_index: int, image: Tensor) -> None:
        styles = cast(Iterable[StyleStatistics], self.styles)
        for features, style in zip(self._extract_features(image), styles, strict=True):
            statistics = compute_statistics(features, 0.5, self.settings.ridge)
            style.means[reference_index], style.roots[reference_index] = statistics

    def forward(self, image: Tensor, reference_index: int) -> Tensor:
        styles = iter(cast(Iterable[StyleStatistics], self.styles))

        def transfer_style(site_type: str, features: Tensor) -> Tensor:
            if site_type not in self.site_types:
                return features
            style = next(styles)
            mean = style.means[reference_index]
            root = style.roots[reference_index]
            colored = whiten_and_color(features, mean, root, self.settings.ridge)
            clamped = colored.clamp(features.min(), features.max())
            return features.lerp(clamped, self.settings.strength)

        return self.autoencoder((image + 1) / 2, transfer_style).clamp(0, 1) * 2 - 1


def create_autoencoder(settings: Wct2Settings) -> WaveletAutoencoder:
    return WaveletAutoencoder(settings.width, concatenate=settings.unpooling == "cat5")


class WaveletTransfer(NetworkStylizer[Wct2Settings]):
    """Transfers the feature statistics of a random thermal reference to each source image."""

    settings_type = Wct2Settings

    @staticmethod
    def create_network(settings: Wct2Settings) -> StyleTransfer:
        return StyleTransfer(settings, create_autoencoder(settings))

    @classmethod
    def from_images(
        cls, settings: Wct2Settings, autoencoder: WaveletAutoencoder, images: Iterable[np.ndarray]
    ) -> Self:
        """Use `settings.references` uint8 (H, W) images as the style references."""
        device = str(next(autoencoder.parameters()).device)
        network = StyleTransfer(settings, autoencoder)
        stylizer = cls(settings, network).to(device)
        for index, image in enumerate(images):
            padded = _pad_image(stylizer._limit_size(image))
            network.store_style(index, to_signed_tensor([padded], 3).to(device))
        return stylizer

    def stylize(
        self, rgb: np.ndarray, boxes: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        resized = self._limit_size(rgb)
        height, width = resized.shape[:2]
        reference_index = int(rng.integers(self.settings.references))
        stylized = self.run_network(_pad_image(resized), 3, reference_index)[:height, :width]
        return restore_resolution(stylized, resized, rgb, self.settings.restore_detail)

    def _limit_size(self, image: np.ndarray) -> np.ndarray:
        height, width = image.shape[:2]
        scale = min(1.0, self.settings.longest_side / max(height, width))
        return resize_image(image, max(1, round(width * scale)), max(1, round(height * scale)))


def _pad_image(image: np.ndarray) -> np.ndarray:
    bottom, right = (max(MIN_INPUT_SIZE - size, -size % STRIDE) for size in image.shape[:2])
    return cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REFLECT)
