import numpy as np
import pytest

from cmst_utils.evaluation.average_precision import score_detections
from cmst_utils.structures.detections import Detections
from cmst_utils.structures.frames import ANY_CLASS, Frame, FrameSet

A = [0, 0, 10, 10]
B = [20, 20, 30, 30]
UNMATCHED = [50, 50, 60, 60]


def score_boxes(targets, predictions, ignored=(), ignored_label=ANY_CLASS):
    boxes, regions = (np.float32(rows).reshape(-1, 4) for rows in (targets, ignored))
    labels = np.zeros(len(boxes), np.int64)
    region_labels = np.full(len(regions), ignored_label)
    frame = Frame(None, 999, 999, boxes, labels, regions, region_labels)
    rows = np.float32([[*box, 1 - rank / 1000, 0] for rank, box in enumerate(predictions)])
    return score_detections(FrameSet((frame,), ("person", "car")), [Detections.from_rows(rows)])


@pytest.mark.parametrize(
    ("predictions", "expected"),
    [
        ([A, B], 1),
        ([], 0),
        ([A], 51 / 101),
        ([UNMATCHED, A, B], 2 / 3),
        ([A, UNMATCHED, B], (51 + 50 * 2 / 3) / 101),
    ],
)
def test_average_precision_matches_known_values(predictions, expected):
    scores = score_boxes([A, B], predictions)
    assert scores["map50"] == scores["ap50_person"] == pytest.approx(expected)
    assert scores["ap50_car"] is None


def test_map50_95_averages_iou_thresholds():
    assert score_boxes([A], [[0, 0, 10, 7.2]])["map50_95"] == pytest.approx(0.5)


@pytest.mark.parametrize(("label", "expected"), [(ANY_CLASS, 1), (0, 1), (1, 0.5)])
def test_ignore_region_applies_to_its_class_only(label, expected):
    assert score_boxes([A], [UNMATCHED, A], [[40, 40, 90, 90]], label)["map50"] == pytest.approx(
        expected
    )


def test_scores_more_than_100_detections_per_frame():
    boxes = [[6 * index, 0, 6 * index + 5, 5] for index in range(150)]
    assert score_boxes(boxes, boxes)["map50"] == pytest.approx(1)
