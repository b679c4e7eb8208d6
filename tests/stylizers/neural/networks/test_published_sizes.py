"""Parameter counts at the published sizes, derived from the papers' layer lists."""

from functools import partial

import pytest
import torch
from torch import nn

from cmst_utils.stylizers.neural.networks.crop_classifier import CropClassifier
from cmst_utils.stylizers.neural.networks.layers import InstanceNorm
from cmst_utils.stylizers.neural.networks.patch_discriminator import PatchDiscriminator
from cmst_utils.stylizers.neural.networks.patch_heads import PatchHeads
from cmst_utils.stylizers.neural.networks.resnet_generator import ResnetGenerator
from cmst_utils.stylizers.neural.networks.unet import UNet
from cmst_utils.stylizers.neural.networks.unet_discriminator import UNetDiscriminator
from cmst_utils.stylizers.neural.networks.wavelet_autoencoder import WaveletDecoder, WaveletEncoder


@pytest.fixture(autouse=True)
def use_meta_device():
    with torch.device("meta"):
        yield


@pytest.mark.filterwarnings("ignore:.*meta parameter")
@pytest.mark.parametrize(
    ("create_network", "expected_count"),
    [
        (partial(ResnetGenerator, 3, 64, 9, antialias=False), 11_378_179),
        (partial(ResnetGenerator, 3, 64, 9, antialias=True), 11_378_179),
        (partial(ResnetGenerator, 1, 64, 9, antialias=True), 11_365_633),
        (partial(PatchDiscriminator, 3, 64, InstanceNorm), 2_764_737),
        (partial(PatchDiscriminator, 1, 64, None, antialias=True), 2_762_689),
        (partial(PatchDiscriminator, 5, 64, nn.BatchNorm2d), 2_767_681),
        (partial(PatchHeads, [3, 128, 256, 256, 256], 256), 560_384),
        (partial(CropClassifier, 3, 64, 10), 682_058),
        (partial(UNet, 4, 64, 9, nn.BatchNorm2d), 66_995_841),
        (partial(UNet, 3, 64, 9, nn.BatchNorm2d), 66_994_817),
        (partial(UNet, 3, 64, 8, nn.BatchNorm2d), 54_409_857),
        (partial(UNetDiscriminator, 4, 64, 7, attention_index=2), 138_532_227),
        (partial(UNetDiscriminator, 4, 64, 6, attention_index=1), 44_088_707),
        (partial(WaveletEncoder, 64), 3_505_740),
        (partial(WaveletDecoder, 64, concatenate=False), 3_505_219),
        (partial(WaveletDecoder, 64, concatenate=True), 6_601_795),
    ],
)
def test_parameter_count(create_network, expected_count):
    assert sum(parameter.numel() for parameter in create_network().parameters()) == expected_count


@pytest.mark.parametrize("antialias", [False, True])
def test_patch_discriminator_outputs_30_by_30_scores(antialias):
    discriminator = PatchDiscriminator(3, 64, InstanceNorm, antialias=antialias)
    assert discriminator(torch.empty(1, 3, 256, 256)).shape == (1, 1, 30, 30)


def test_generator_extracts_five_cut_feature_maps():
    generator = ResnetGenerator(3, 64, 9, antialias=True)
    shapes = [
        features.shape[1:3] for features in generator.extract_features(torch.empty(1, 3, 256, 256))
    ]
    assert shapes == [(3, 262), (128, 256), (256, 128), (256, 64), (256, 64)]
    assert generator.feature_channels == [channels for channels, _ in shapes]


def test_unet_has_dropout_in_decoder_stages_two_to_five():
    stages = UNet(4, 64, 9, nn.BatchNorm2d).up
    indices = [index for index, stage in enumerate(stages) if isinstance(stage[-1], nn.Dropout)]
    assert indices == [1, 2, 3, 4]
