import numpy as np
import pytest

from cmst_utils.adaptation import pseudo_labels
from cmst_utils.structures.detections import Detections
from cmst_utils.structures.frames import Frame, FrameSet


def create_frames(frame_count, labels=()):
    boxes = np.float32([[0, 0, 9, 9]] * len(labels)).reshape(-1, 4)
    frames = (Frame(None, 64, 64, boxes, np.int64(labels)) for _ in range(frame_count))
    return FrameSet(tuple(frames), ("person", "car"))


def test_uncertain_boxes_become_ignore_regions():
    rows = [
        [0, 0, 9, 9, 0.9, 1],
        [5, 5, 5, 9, 0.8, 0],
        [9, 9, 20, 20, 0.3, 0],
        [0, 0, 5, 5, 0.05, 0],
    ]
    frame = pseudo_labels.create_pseudo_labeled_frame(
        Frame(None, 64, 64), Detections.from_rows(rows)
    )
    assert (frame.boxes.tolist(), frame.labels.tolist()) == ([[0, 0, 9, 9]], [1])
    assert (frame.ignored_boxes.tolist(), frame.ignored_labels.tolist()) == ([[9, 9, 20, 20]], [0])


def test_crowded_labeled_frames_do_not_force_objects_into_empty_frames():
    labeled = create_frames(4, [0] * 10 + [1])
    counts = pseudo_labels.estimate_object_counts([np.array([8, 81])], labeled, 100)
    assert counts == pytest.approx([8 * 2**0.5, 90])


def test_labeled_frames_are_a_quarter_of_the_real_frames():
    labeled = create_frames(16, [0])
    combined = pseudo_labels.combine_frames(labeled, create_frames(480))
    assert (len(combined), combined.box_count) == (640, 160)
