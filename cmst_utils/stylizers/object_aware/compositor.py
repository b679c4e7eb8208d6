"""Compositing the region of a scene that one training tile shows."""

from dataclasses import replace

import numpy as np

from cmst_utils.data.sampling import load_gray, resize_image, sample_frame
from cmst_utils.structures.boxes import get_box_slices
from cmst_utils.structures.frames import Frame, FrameSet
from cmst_utils.stylizers.object_aware.cutouts import Cutout
from cmst_utils.stylizers.object_aware.instance_bank import InstanceBank
from cmst_utils.stylizers.object_aware.placement import crop_frame, sample_placement
from cmst_utils.stylizers.object_aware.renderer import (
    ObjectInstance,
    ObjectRenderer,
    list_visible_instances,
    to_uint8,
)

LOG_SIZE_STD = 0.3  # of a sampled object's size, around a real object's
FULL_TILE_AREA = 128**2  # pixels; a smaller tile gets proportionally fewer extra objects
_TAPER = np.outer(*[np.hanning(24) ** 0.5] * 2)  # confines a distractor's mask to its box


class TileCompositor:
    """Composites objects of `color_frames` onto crops of those or of labeled `real_frames`."""

    def __init__(
        self, renderer: ObjectRenderer, color_frames: FrameSet, real_frames: FrameSet
    ) -> None:
        self.renderer = renderer
        self.real_frames = real_frames
        self.bank = InstanceBank(color_frames, renderer.mean_masks)
        self.labels = sorted(self.bank.objects)

    def __call__(self, size: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, Frame]:
        """Return a uint8 tile. `size` is its (width, height) relative to a frame's longer side."""
        settings = self.renderer.settings
        instances: list[ObjectInstance] = []
        if is_real := rng.random() < settings.real_share:
            gray, frame = self.sample_real_crop(size, rng)
        else:
            gray, frame, instances = self._sample_color_crop(self._to_pixels(size), rng)
        instances = self._sample_distractors(gray, frame, rng) + instances
        extra_count = rng.poisson(settings.extra_objects * min(1, gray.size / FULL_TILE_AREA))
        for _ in range(extra_count + is_real):
            label, signature_index, log_size = self._sample_real_object(rng)
            cutout, log_aspect = self.bank.sample_cutout(label, log_size, rng)
            # The aspect ratio is the geometric mean of the cutout's and the real object's.
            box_size = np.exp(log_size + np.array((log_aspect, -log_aspect)) / 4)
            if (box := sample_placement(frame, box_size, rng)) is not None:
                instances.append(ObjectInstance(box, label, cutout, signature_index))
                boxes = np.concatenate([frame.boxes, box[None]])
                frame = replace(frame, boxes=boxes, labels=np.append(frame.labels, label))
        return to_uint8(self.renderer.render_stages(gray, instances, rng, is_real)[-1]), frame

    def sample_real_crop(
        self, size: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, Frame]:
        frame = sample_frame(self.real_frames, rng)
        gray = load_gray(frame, self.renderer.frame_size)
        scale_factor = self.renderer.frame_size / max(frame.width, frame.height)
        return crop_frame([gray], frame, scale_factor, self._to_pixels(size), None, rng)

    def _sample_color_crop(
        self, size: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, Frame, list[ObjectInstance]]:
        label, _, log_size = self._sample_real_object(rng)
        target_log_size = log_size if self.renderer.settings.match_sizes else None
        frame_index, box_index, scale_factor = self.bank.sample_scene(
            label, target_log_size, size, self.renderer.frame_size, rng
        )
        source = self.bank.frames[frame_index]
        pyramid, cutouts = self.bank.load_color_entry(frame_index)
        gray, frame = crop_frame(pyramid, source, scale_factor, size, source.boxes[box_index], rng)
        return gray, frame, list_visible_instances(frame, gray, cutouts)

    def _to_pixels(self, relative_size: np.ndarray) -> np.ndarray:
        return np.maximum(np.rint(relative_size * self.renderer.frame_size), 1).astype(int)

    def _sample_real_object(self, rng: np.random.Generator) -> tuple[int, int, np.ndarray]:
        """Return a uniformly sampled label, a signature index and a jittered log size in pixels."""
        label = self.labels[rng.integers(len(self.labels))]
        sizes = self.renderer.signatures[label].sizes
        index = int(rng.integers(len(sizes)))
        jitter = LOG_SIZE_STD * rng.standard_normal()
        return label, index, np.log(sizes[index] * self.renderer.frame_size) + jitter

    def _sample_distractors(
        self, gray: np.ndarray, frame: Frame, rng: np.random.Generator
    ) -> list[ObjectInstance]:
        """Sample hard negatives: dark or bright background regions, rendered like objects."""
        distractors = []
        for _ in range(rng.poisson(self.renderer.settings.decoys)):
            label, signature_index, log_size = self._sample_real_object(rng)
            size = np.exp(log_size.mean() + rng.normal(-0.2, 0.6, 2))
            if (box := sample_placement(frame, size, rng)) is not None:
                crop = gray[get_box_slices(box, gray.shape)]
                patch = resize_image(crop, *_TAPER.shape).astype(np.float32)
                z_scores = (patch - patch.mean()) / (patch.std() + 1) * rng.choice((-1, 1))
                alpha = 255 * (2 * z_scores + 6 * _TAPER - 3).clip(0, 1) * (_TAPER > 0)
                cutout = Cutout(crop, alpha.astype(np.uint8))
                distractors.append(ObjectInstance(box, label, cutout, signature_index))
        return distractors
