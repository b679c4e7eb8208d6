"""Training of WCT2's autoencoder (Yoo et al., 2019), which is independent of the styles."""

from dataclasses import replace

import numpy as np
import torch
from torch.nn.functional import mse_loss
from torch.optim import Optimizer

from cmst_utils.data.pixels.io import read_gray
from cmst_utils.data.sampling import to_tensor
from cmst_utils.params.translators import Wct2Settings
from cmst_utils.stylizers.base import FitData
from cmst_utils.stylizers.neural.batches import sample_crops
from cmst_utils.stylizers.neural.losses.gram import compute_gram_loss
from cmst_utils.stylizers.neural.networks.vgg_weights import load_vgg19
from cmst_utils.stylizers.neural.networks.wavelet_autoencoder import WaveletDecoder
from cmst_utils.stylizers.neural.trainer import Losses, StylizerTrainer
from cmst_utils.stylizers.neural.wavelet_transfer import WaveletTransfer, create_autoencoder
from cmst_utils.training import Batch, Phase, run_optimizer_step

CALIBRATION_IMAGE_COUNT = 32
LR_WARM_UP_FRACTION = 0.2


class Wct2(StylizerTrainer[Wct2Settings]):
    """Loads or trains the encoder, normalizes its activations, and trains the decoder."""

    def __init__(self, data: FitData, settings: Wct2Settings) -> None:
        super().__init__(data, settings)
        self.require_thermal_frames()
        self.sources = [frames for frames in (data.color, data.thermal) if frames]
        self.autoencoder = create_autoencoder(settings)
        if settings.encoder == "vgg19":
            load_vgg19(self.autoencoder.encoder, settings.encoder_file or settings.encoder_name)
        else:
            self.bottleneck_decoder = WaveletDecoder(settings.width, concatenate=False)
        self.loss_weights = {
            "reconstruction": settings.reconstruction_weight,
            "gram": settings.gram_weight,
        }

    def create_phases(self) -> list[Phase]:
        phases = []
        if self.settings.encoder == "small":
            steps = self.settings.encoder_steps
            optimizer = self.create_optimizer(self.autoencoder.encoder, self.bottleneck_decoder)
            phases.append(self.create_phase("encoder", steps, self.run_encoder_step, optimizer))
        phases.append(Phase("calibration", 1, self.sample_large_batch, self.calibrate_encoder, ()))
        steps = self.settings.get_step_count(max(map(len, self.sources)))
        optimizer = self.create_optimizer(self.autoencoder.decoder)
        return [*phases, self.create_phase("decoder", steps, self.run_decoder_step, optimizer)]

    def compute_lr_factor(self, progress: float) -> float:
        """Add a warm-up: without norm layers, the full initial learning rate causes dead ReLUs."""
        return min(super().compute_lr_factor(progress), 0.01 + progress / LR_WARM_UP_FRACTION)

    def sample_batch(self, step_index: int, rng: np.random.Generator) -> Batch:
        """Sample color and thermal images with equal probability, as (B, 3, H, W) in [0, 1]."""
        crops = sample_crops(self.sources, self.settings, rng)
        return {"images": to_tensor([crop.load_color(frame.image) for frame, crop in crops])}

    def sample_large_batch(self, step_index: int, rng: np.random.Generator) -> Batch:
        offsets = range(0, CALIBRATION_IMAGE_COUNT, self.settings.batch_size)
        images = [self.sample_batch(step_index, rng)["images"] for _ in offsets]
        return {"images": torch.cat(images)}

    def run_encoder_step(self, batch: Batch, optimizer: Optimizer) -> Losses:
        """Reconstruct with zeroed high bands, so that the image must pass through every layer."""
        encoding = self.autoencoder.encoder(batch["images"])
        zeros = [[torch.zeros_like(band) for band in bands] for bands in encoding.high_bands]
        decoded = self.bottleneck_decoder(replace(encoding, high_bands=zeros))
        loss = mse_loss(decoded, batch["images"])
        run_optimizer_step(optimizer, loss)
        return {"reconstruction": loss}

    def calibrate_encoder(self, batch: Batch) -> Losses:
        self.autoencoder.encoder.normalize_activations(batch["images"])
        return {}

    def run_decoder_step(self, batch: Batch, optimizer: Optimizer) -> Losses:
        with torch.no_grad():
            encoding = self.autoencoder.encoder(batch["images"])
        decoded = self.autoencoder.decoder(encoding)
        pixel_loss = mse_loss(decoded, batch["images"])
        gram_loss = compute_gram_loss(self.autoencoder.encoder(decoded).features, encoding.features)
        return self.minimize_losses(optimizer, {"reconstruction": pixel_loss, "gram": gram_loss})

    def create_stylizer(self, seed: int) -> WaveletTransfer:
        frames = self.data.thermal.sample(self.settings.references, seed)
        overrides = {"references": len(frames), "encoder_file": None}
        settings = self.settings.model_copy(update=overrides)
        images = (read_gray(frame.image.path) for frame in frames)
        return WaveletTransfer.from_images(settings, self.autoencoder, images)
