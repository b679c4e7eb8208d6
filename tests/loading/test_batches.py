import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cmst_utils.adaptation.supervised import choose_frame_size
from cmst_utils.common.runtime import RuntimeContext
from cmst_utils.data.preprocessing import Preprocessing
from cmst_utils.detectors.yolo.detector import YoloDetector
from cmst_utils.loading.batches import MixedBatchSource, TileBatchSource
from cmst_utils.loading.tiles import TileImage, create_frame_sampler, paste_tile
from cmst_utils.params.detector import PROFILES, DetectorSettings
from cmst_utils.structures.frames import Frame, FrameSet
from cmst_utils.study.detector_jobs import run_training_job
from cmst_utils.stylizers.registry import METHODS

BOX = [30, 20, 60, 70]


def create_settings(**overrides):
    return DetectorSettings(**{**PROFILES["smoke"], **overrides})


def create_frame(boxes, width=96, height=80):
    boxes = np.float32(boxes).reshape(-1, 4)
    return Frame(None, width, height, boxes, np.zeros(len(boxes), np.int64))


def create_source(intensity, **overrides):
    image = np.zeros((80, 96), np.uint8)
    image[BOX[1] : BOX[3], BOX[0] : BOX[2]] = intensity
    frames = FrameSet((create_frame(BOX),))
    sampler = create_frame_sampler(frames, lambda frame, rng: (image, frame))
    return TileBatchSource(sampler, create_settings(**overrides), 64)


@pytest.fixture
def record_batches(save_frames, tmp_path, monkeypatch):
    """Train on dark real frames and bright synthetic images, and return the images of each step."""
    rng = np.random.default_rng(0)
    real_frames = save_frames("real", rng.integers(20, 50, (4, 80, 96), np.uint8), BOX, [0])
    color_images = rng.integers(20, 50, (4, 60, 200, 3), np.uint8)
    color_frames = save_frames("color", color_images, [5, 5, 40, 50], [1])
    recorded = []

    def record_batch(detector, batch):
        recorded.append(batch.images)
        return {"weight": next(detector.parameters()).sum()}

    def run_training(synthetic_count, step_count, **overrides):
        arguments = (real_frames, create_settings(**overrides), step_count, 0, Preprocessing())
        recipe = METHODS["gray_inverted"].stylizer
        run_training_job(
            RuntimeContext(tmp_path), *arguments, color_frames, synthetic_count, recipe
        )
        return recorded

    monkeypatch.setattr(YoloDetector, "compute_losses", record_batch)
    return run_training


@pytest.mark.parametrize(("count", "batch_size"), [(1, 8), (4, 8), (7, 8), (1, 16)])
def test_every_batch_has_the_exact_synthetic_count(count, batch_size, record_batches):
    batches = record_batches(count, 6, mosaic=1, finish_share=0, batch_size=batch_size)
    assert len(batches) == 6
    for images in batches:
        pixels = images.flatten(1)
        has_synthetic = (pixels > 120).any(1)
        has_real = ((pixels > 0) & (pixels <= 120)).any(1)
        assert has_synthetic.sum() == count * batch_size // 8
        assert torch.equal(has_real, ~has_synthetic)


def test_training_finishes_on_larger_crops(record_batches):
    batches = record_batches(1, 10, finish_share=0.2, finish_size=96)
    assert [images.shape[-1] for images in batches] == [64] * 8 + [96] * 2


@pytest.mark.parametrize("seed", range(10))
def test_boxes_match_their_objects_after_mosaic_scaling_and_flipping(seed):
    batch = create_source(150, mosaic=1).sample_batch(8, 64, np.random.default_rng(seed))
    is_bright = batch.images[:, 0].numpy() > 100
    is_covered = np.zeros_like(is_bright)
    for image_index, box_index in (batch.is_target | batch.is_ignored).nonzero().tolist():
        left, top, right, bottom = batch.boxes[image_index, box_index].round().int().tolist()
        assert is_bright[image_index, top + 1 : bottom - 1, left + 1 : right - 1].all()
        is_covered[image_index, max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1] = True
    assert batch.is_target.sum() > 8
    assert not (is_bright & ~is_covered).any()


def test_mixing_replaces_only_the_last_images():
    real = create_source(40)
    plain = real.sample_batch(8, 64, np.random.default_rng(1))
    mixture = MixedBatchSource([(real, 6), (create_source(200), 2)])
    mixed = mixture.sample_batch(8, 64, np.random.default_rng(1))
    assert torch.equal(plain.images[:6], mixed.images[:6])
    assert torch.equal(plain.boxes[:6], mixed.boxes[:6])
    assert (mixed.images.flatten(1).amax(1) > 100).tolist() == [False] * 6 + [True] * 2


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(1, 200), st.integers(1, 200), st.floats(0.05, 8), st.booleans())
def test_tile_of_any_image_stays_in_its_region(width, height, scale, is_focused):
    canvas = np.zeros((64, 64, 3), np.uint8)
    frame = create_frame([0, 0, width, height], width, height)
    image = np.full((height, width), 9, np.uint8)
    source = TileImage(image, frame, 0, frame.boxes[0] if is_focused else None)
    tile = paste_tile(canvas, (16, 8, 64, 40), source, scale, np.random.default_rng(0))
    rows, columns = np.nonzero(canvas[..., 0])
    filled = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert tile.boxes[0] == pytest.approx(filled)
    assert filled[0] >= 16 and filled[1] >= 8 and filled[3] <= 40


def test_mostly_cropped_object_becomes_an_ignore_region():
    frame = create_frame([[0, 0, 20, 20], [60, 0, 96, 20]])
    source = TileImage(np.zeros((80, 96), np.uint8), frame, 96, frame.boxes[0])
    canvas = np.zeros((64, 64, 3), np.uint8)
    tile = paste_tile(canvas, (0, 0, 64, 64), source, 1, np.random.default_rng(0))
    assert tile.boxes.tolist() == [[0, 0, 20, 20], [60, 0, 64, 20]]
    assert tile.is_target.tolist() == [True, False]


@pytest.mark.parametrize(("box_size", "expected"), [(28, 640), (14, 1280), (56, 320), (600, 192)])
def test_automatic_frame_size_follows_the_object_size(box_size, expected):
    frames = FrameSet((create_frame([0, 0, box_size, box_size], 640, 640),))
    assert choose_frame_size(frames, DetectorSettings(**PROFILES["cpu"])) == expected
