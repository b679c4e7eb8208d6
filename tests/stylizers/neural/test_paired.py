from dataclasses import replace

import numpy as np
import pytest
import torch

from cmst_utils.common.errors import CmstError
from cmst_utils.data.pixels.io import write_image
from cmst_utils.structures.frames import Frame, ImageFile
from cmst_utils.stylizers.neural.infragan import compute_ssim_loss
from cmst_utils.stylizers.neural.segments import compute_segment_means, find_segments


@pytest.mark.parametrize("name", ["infragan", "thermalgan"])
def test_pairs_are_cropped_and_flipped_together(harness, name):
    trainer = harness.create_trainer(name, flip=True, batch_size=8, color_input="value")
    trainer.pairs = trainer.pairs.with_frames(replace(f, visible=f.image) for f in trainer.pairs)
    batch = trainer.sample_batch(0, np.random.default_rng(0))
    torch.testing.assert_close(batch["visible"], batch["thermal"], atol=0.01, rtol=0)


@pytest.mark.parametrize("name", ["infragan", "thermalgan"])
def test_rejects_unpaired_frames(harness, name):
    data = harness.create_fit_data(name)
    unpaired = replace(data, thermal=data.thermal.unpaired, labelled=data.labelled.unpaired)
    with pytest.raises(CmstError, match=f"fit_on.{name}"):
        harness.fit(name, data=unpaired)


def test_thermalgan_stage_targets_sum_to_thermal_image(harness):
    trainer = harness.create_trainer("thermalgan", residual_range=2)
    batch = trainer.sample_batch(0, np.random.default_rng(0))
    _, means = trainer.get_input_and_target("means", batch)
    expected, residual = trainer.get_input_and_target("residual", batch)
    trainer.to_thermal.to_means.forward = lambda images: means
    trainer.to_thermal.to_residual.forward = lambda inputs: residual * torch.equal(inputs, expected)
    torch.testing.assert_close(trainer.to_thermal(batch["visible"]), batch["thermal"])


def test_mask_components_become_segments(tmp_path):
    mask = np.array([[1, 1, 0, 1], [2, 2, 0, 1], [0, 0, 0, 0], [0, 0, 0, 0]], np.uint8)
    write_image(tmp_path / "mask.png", mask)
    frame = Frame(None, 4, 4, mask=ImageFile(tmp_path / "mask.png", ""))
    thermal = np.array([[10, 20, 0, 90], [40, 60, 0, 70], [5] * 4, [20] * 4], np.uint8)
    expected = [[15, 15, 10, 80], [50, 50, 10, 80], [10] * 4, [10] * 4]
    assert compute_segment_means(thermal, find_segments(frame, 4)).tolist() == expected


def test_small_polygons_overwrite_large_boxes_without_mask():
    boxes = np.array([[0, 0, 4, 2], [0, 0, 6, 3]], np.float32)
    triangle = np.array([[0, 0], [2, 0], [0, 1]], np.float32)
    frame = Frame(None, 8, 4, boxes, np.zeros(2, int), outlines=([triangle], []))
    assert find_segments(frame, 4).tolist() == [[2, 2, 1, 0], [2, 1, 1, 0], [1, 1, 1, 0], [0] * 4]


def test_ssim_loss_matches_scikit_image():
    reference = pytest.importorskip("skimage.metrics")
    rng = np.random.default_rng(0)
    image = rng.random((20, 27))
    target = (0.6 * image + rng.normal(0.1, 0.1, image.shape)).clip(0, 1)
    expected = reference.structural_similarity(
        image, target, data_range=1, gaussian_weights=True, use_sample_covariance=False
    )
    signed = [torch.from_numpy(2 * array - 1)[None, None] for array in (image, target)]
    assert compute_ssim_loss(*signed).item() == pytest.approx(1 - expected)
