"""Inference wrappers for trained networks."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import nn

from cmst_utils.common.devices import move_to_device
from cmst_utils.data.sampling import resize_image
from cmst_utils.params.translators import GanSettings, NetworkSettings, UnpairedSettings
from cmst_utils.stylizers.base import Arrays, Stylizer
from cmst_utils.stylizers.neural.batches import to_signed_tensor
from cmst_utils.stylizers.neural.networks.resnet_generator import ResnetGenerator
from cmst_utils.stylizers.neural.resolution import restore_resolution


class NetworkStylizer[SettingsT: NetworkSettings](Stylizer):
    """A stylizer that serializes one network and runs it in float32."""

    settings_type: ClassVar[type[NetworkSettings]]  # only this type's fields are saved

    def __init__(self, settings: SettingsT, network: nn.Module) -> None:
        self.settings = settings
        self.network = network.eval()

    @staticmethod
    @abstractmethod
    def create_network(settings: SettingsT) -> nn.Module:
        """Return the untrained network."""

    def state(self) -> tuple[dict[str, Any], Arrays]:
        fields = set(self.settings_type.model_fields)
        arrays = {name: value.cpu().numpy() for name, value in self.network.state_dict().items()}
        return self.settings.model_dump(mode="json", include=fields), arrays

    @classmethod
    def from_state(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        validated: Any = cls.settings_type.model_validate(settings)
        network = cls.create_network(validated)
        network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return cls(validated, network).to("cpu")

    def to(self, device: str) -> Self:
        move_to_device(self.network, device)
        return self

    @torch.inference_mode()
    def run_network(self, image: np.ndarray, channels: int, *arguments: int) -> np.ndarray:
        """Map a uint8 image to the output's channel mean, as float (H, W) in [0, 255]."""
        inputs = to_signed_tensor([image], channels).to(next(self.network.parameters()).device)
        return self.network(inputs, *arguments)[0].mean(0).add(1).mul(127.5).cpu().numpy()


class Translator[SettingsT: GanSettings](NetworkStylizer[SettingsT]):
    """Runs a GAN's generator on the source image, resized to a `working_size` square."""

    def stylize(
        self, rgb: np.ndarray, boxes: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        resized = resize_image(rgb, self.settings.working_size, self.settings.working_size)
        stylized = self.translate_image(resized)
        return restore_resolution(stylized, resized, rgb, self.settings.restore_detail)

    def translate_image(self, resized: np.ndarray) -> np.ndarray:
        """Map uint8 (S, S, 3) to float (S, S) in [0, 255]."""
        return self.run_network(resized, self.settings.input_channel_count)


class ResnetTranslator(Translator[UnpairedSettings]):
    """Inference wrapper for the generator of an unpaired GAN."""

    settings_type = UnpairedSettings

    @staticmethod
    def create_network(settings: UnpairedSettings) -> ResnetGenerator:
        return ResnetGenerator(
            settings.input_channel_count, settings.width, settings.blocks, settings.antialias
        )
