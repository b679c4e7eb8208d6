"""The generator and inference wrapper that the paired GANs have in common."""

import numpy as np

from cmst_utils.params.translators import PairedSettings
from cmst_utils.stylizers.neural.networks.layers import initialize_weights, select_batch_norm
from cmst_utils.stylizers.neural.networks.unet import UNet
from cmst_utils.stylizers.neural.resolution import enforce_min_contrast
from cmst_utils.stylizers.neural.translator import Translator


class PairedTranslator[SettingsT: PairedSettings](Translator[SettingsT]):
    """Restores local contrast up to `least_contrast`, because an L1 loss smooths the output."""

    def translate_image(self, resized: np.ndarray) -> np.ndarray:
        stylized = super().translate_image(resized)
        return enforce_min_contrast(stylized, resized, self.settings.least_contrast)


def create_unet(channels: int, settings: PairedSettings) -> UNet:
    norm = select_batch_norm(settings.batch_size)
    return initialize_weights(UNet(channels, settings.width, settings.levels, norm), "normal")
