import numpy as np
import pytest

from cmst_utils.params.translators import CycadaSettings
from cmst_utils.structures.frames import Frame
from cmst_utils.stylizers.neural.batches import CropTransform
from cmst_utils.stylizers.neural.classifier_crops import BACKGROUND_LABEL, sample_boxes
from cmst_utils.stylizers.neural.losses.semantic import IGNORE_LABEL

SETTINGS = CycadaSettings(load_size=100, crop_size=80)
BOXES = np.array([[60, 20, 100, 40], [0, 0, 10, 5]], np.float32)  # the second is outside the crop


@pytest.mark.parametrize("flipped", [False, True])
def test_object_boxes_use_crop_coordinates(flipped):
    crop = CropTransform(SETTINGS, 10, 20, flipped)
    frame = Frame(None, 200, 100, BOXES, np.array([1, 0]))
    object_mask = np.zeros((100, 100), np.uint8)
    object_mask[20:40, 30:50] = 1
    boxes, labels = sample_boxes(frame, crop, 40, np.random.default_rng(0))
    object_areas = [
        crop.crop_image(object_mask)[top:bottom, left:right].sum()
        for left, top, right, bottom in (80 * boxes).round().astype(int)
    ]
    assert (labels[0], object_areas[0]) == (2, 400)
    assert (boxes[0, 2] - boxes[0, 0]) * 80 == pytest.approx(26)
    assert set(labels[1:]) == {BACKGROUND_LABEL, IGNORE_LABEL}
    assert not np.array(object_areas)[labels == BACKGROUND_LABEL].any()


def test_unlabeled_frame_has_no_background_boxes():
    crop = CropTransform(SETTINGS, 0, 0, False)
    _, labels = sample_boxes(Frame(None, 200, 100), crop, 8, np.random.default_rng(0))
    assert labels.tolist() == [IGNORE_LABEL] * 8
