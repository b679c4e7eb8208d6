import math
from pathlib import Path

import numpy as np
import pytest

from cmst_utils.evaluation.miss_rate import compute_miss_rates
from cmst_utils.structures.detections import Detections
from cmst_utils.structures.frames import Frame, FrameSet, ImageFile

FIRST = [100, 100, 130, 160]
SECOND = [200, 100, 230, 160]
UNMATCHED = [400, 300, 430, 360]


def create_frame(*boxes, regions=(), sequence="set06/V000", **fields):
    return Frame(
        ImageFile(Path("frame.jpg"), ""),
        640,
        512,
        boxes=np.array(boxes, np.float32).reshape(-1, 4),
        labels=np.ones(len(boxes), np.int64),
        ignored_boxes=np.array(regions, np.float32).reshape(-1, 4),
        ignored_labels=np.ones(len(regions), np.int64),
        sequence=sequence,
        **fields,
    )


def score_boxes(frames, *detections):
    """Score person detections, which are listed per frame in order of descending score."""
    rows = [np.array([[*box, 1 / (2 + i), 1] for i, box in enumerate(d)]) for d in detections]
    rows += [np.zeros((0, 6))] * (len(frames) - len(rows))
    return compute_miss_rates(
        FrameSet(tuple(frames), ("car", "Person")), list(map(Detections.from_rows, rows))
    )


def test_miss_rate_is_geometric_mean_over_nine_points():
    # Ten frames: the false positive is allowed from 0.1 per image, at five of the nine points.
    frames = [create_frame(FIRST, SECOND), create_frame(FIRST, SECOND), *[create_frame()] * 8]
    rates = score_boxes(frames, [FIRST, UNMATCHED, SECOND])
    assert rates["miss_rate_all"] == pytest.approx((0.75**4 * 0.5**5) ** (1 / 9))
    assert math.isnan(rates["miss_rate_night"])


def test_scores_day_and_night_separately():
    frames = [create_frame(FIRST), create_frame(FIRST, sequence="set09/V000")]
    expected = {"miss_rate_all": 0.5, "miss_rate_day": 0, "miss_rate_night": 1}
    assert score_boxes(frames, [FIRST]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("box", "occluded", "is_target"),
    [
        ([5, 5, 30, 60], (), True),
        ([600, 450, 635, 507], (), True),
        ([5, 5, 30, 59], (), False),
        ([4, 5, 30, 60], (), False),
        ([600, 450, 636, 507], (), False),
        ([600, 450, 635, 508], (), False),
        ([5, 5, 30, 60], (2,), False),
    ],
)
def test_counts_only_targets_in_reasonable_setting(box, occluded, is_target):
    frames = [create_frame(FIRST, SECOND, box, occluded=occluded)]
    assert score_boxes(frames, [FIRST])["miss_rate_all"] == pytest.approx(
        2 / 3 if is_target else 1 / 2
    )
    assert score_boxes(frames, [box, FIRST])["miss_rate_all"] == pytest.approx(
        1 / 3 if is_target else 1 / 2
    )


def test_ignore_region_matches_multiple_detections():
    frames = [create_frame(FIRST, SECOND, regions=[[0, 0, 640, 512]])]
    assert score_boxes(frames, [UNMATCHED, UNMATCHED, FIRST])["miss_rate_all"] == pytest.approx(0.5)


def test_duplicate_detection_is_false_positive():
    rates = score_boxes([create_frame(FIRST, SECOND)], [FIRST, FIRST, FIRST, SECOND])
    assert rates["miss_rate_all"] == pytest.approx(0.5)


def test_other_classes_do_not_match_person():
    frames = FrameSet((create_frame(FIRST),), ("car", "person"))
    rates = compute_miss_rates(frames, [Detections.from_rows([*FIRST, 0.9, 0])])
    assert rates["miss_rate_all"] == 1
