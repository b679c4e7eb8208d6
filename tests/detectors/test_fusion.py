import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cmst_utils.detectors.ensemble import EnsembleDetector
from cmst_utils.detectors.fusion import calibrate_scores, fit_calibration, fuse_detections
from cmst_utils.detectors.inference import detect_objects
from cmst_utils.structures.detections import Detections


def create_detections(scores):
    return Detections.from_rows([[0, 0, 9, 9, score, 0] for score in sorted(scores, reverse=True)])


def test_fusion_averages_agreeing_boxes_and_halves_lone_ones():
    first = Detections.from_rows([[0, 0, 10, 10, 0.9, 0], [50, 50, 60, 60, 0.8, 0]])
    second = Detections.from_rows([[0, 0, 14, 10, 0.3, 0], [0, 0, 10, 10, 0.2, 1]])
    expected = [[0, 0, 11, 10, 0.6, 0], [50, 50, 60, 60, 0.4, 0], [0, 0, 10, 10, 0.1, 1]]
    assert fuse_detections([first, second]).to_rows() == pytest.approx(np.array(expected))


def test_fusion_of_no_detections_is_empty():
    assert len(fuse_detections([Detections.from_rows([])] * 2)) == 0


@pytest.mark.parametrize("exponent", [0.1, 1, 4])
def test_calibration_puts_the_expected_count_above_one_half(exponent):
    detections = create_detections(np.linspace(0.2, 0.99, 400) ** exponent)
    calibrated = calibrate_scores(detections, fit_calibration([detections], np.array([20.5]), 0.9))
    assert (calibrated.scores > 0.5).sum() == 20


def test_class_that_is_absent_from_the_calibration_frames_stays_detectable():
    calibration = fit_calibration([create_detections([])], np.array([0]), confident_score=0.9)
    calibrated = calibrate_scores(create_detections([0.9]), calibration)
    assert calibrated.scores == pytest.approx([0.5], abs=1e-5)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.floats(0.001, 1), max_size=30), st.floats(0, 50))
def test_calibration_is_monotonic_and_in_range(scores, object_count):
    detections = create_detections(scores)
    calibration = fit_calibration([detections], np.array([object_count]), 0.9)
    rows = [calibrate_scores(detections[i : i + 1], calibration) for i in range(len(scores))]
    calibrated = np.array([row.scores[0] for row in rows])
    assert (np.diff(calibrated) <= 0).all()
    assert ((calibrated >= 0) & (calibrated <= 1)).all()


def test_scaled_and_mirrored_views_return_the_same_box():
    class ThresholdDetector(torch.nn.Linear):
        class_names = ("bright",)
        frame_size = 70
        confident_score = 0.5

        def predict_boxes(self, images, score_threshold):
            rows, columns = np.nonzero(images[0, 0].numpy() > 127)
            box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            return [Detections.from_rows([*box, 0.8, 0])]

    image = np.zeros((110, 200), np.uint8)
    image[40:80, 20:60] = 255
    detector = EnsembleDetector([ThresholdDetector(1, 1)], views=[(1, False), (10 / 7, True)])
    (detections,) = detect_objects(detector, [image])
    assert detections.boxes == pytest.approx(np.array([[20, 40, 60, 80]]), abs=1)
    assert detections.scores == pytest.approx([0.8])
