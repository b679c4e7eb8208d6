"""What every detector family must do."""

import numpy as np
import pytest
import torch

from cmst_utils.adaptation.supervised import train_detector
from cmst_utils.common.runtime import RuntimeContext
from cmst_utils.data.pixels.stretch import IntensityRange
from cmst_utils.data.preprocessing import Preprocessing
from cmst_utils.detectors.ensemble import EnsembleDetector
from cmst_utils.detectors.fusion import PROBABILITIES
from cmst_utils.detectors.huggingface.detector import TransformersDetector
from cmst_utils.detectors.inference import detect_objects
from cmst_utils.detectors.serialization import FAMILIES, load_detector, save_detector
from cmst_utils.detectors.yolo.detector import YoloDetector
from cmst_utils.evaluation.average_precision import score_detections
from cmst_utils.params.detector import PROFILES, DetectorSettings
from cmst_utils.params.pixels import PixelSettings
from cmst_utils.structures.batches import DetectionBatch
from cmst_utils.structures.frames import Frame, FrameSet

CLASS_NAMES = ("person", "car")
SIZE = 64
BOXES = np.float32([[[6, 8, 22, 44], [30, 36, 60, 54]], [[40, 4, 54, 38], [4, 30, 36, 50]]])
SETTINGS = DetectorSettings(**PROFILES["smoke"]).model_copy(
    update={"backbone": "test_efficientnet", "width": 16, "precision": "float32"}
)


def create_images():
    images = np.random.default_rng(0).integers(20, 40, (2, SIZE, SIZE), np.uint8)
    for image, boxes in zip(images, BOXES.astype(int), strict=True):
        for (left, top, right, bottom), intensity in zip(boxes, (240, 140), strict=True):
            image[top:bottom, left:right] = intensity
    return images


class TwoFrameSource:
    def sample_batch(self, image_count, image_size, rng, use_mosaic=True):
        images = torch.from_numpy(create_images())[:, None].expand(-1, 3, -1, -1)
        is_target = torch.ones(2, 2, dtype=torch.bool)
        labels = torch.tensor([[0, 1], [0, 1]])
        return DetectionBatch(images, torch.from_numpy(BOXES), labels, is_target, ~is_target)


def train_and_score(detector, directory):
    settings = SETTINGS.model_copy(
        update={"steps": 200 if detector.family == "transformers" else 120}
    )
    train_detector(detector, TwoFrameSource(), settings, RuntimeContext(directory), seed=0)
    frames = tuple(Frame(None, SIZE, SIZE, boxes, np.arange(2)) for boxes in BOXES)
    detections = list(detect_objects(detector, create_images()))
    return score_detections(FrameSet(frames, CLASS_NAMES), detections)["map50"]


@pytest.fixture(params=FAMILIES)
def detector(request, save_tiny_transformer):
    torch.manual_seed(0)
    if request.param == "transformers":
        detector = TransformersDetector.from_pretrained(str(save_tiny_transformer()), SIZE)
        detector.select_classes(CLASS_NAMES, [1, 3])
        return detector
    if request.param == "ensemble":
        members = [YoloDetector(SETTINGS, CLASS_NAMES, size) for size in (SIZE, 48)]
        return EnsembleDetector(members, [[list(PROBABILITIES)] * 2] * 2)
    return {"yolo": YoloDetector}[request.param](SETTINGS, CLASS_NAMES, SIZE)


def test_detector_overfits_two_frames_and_reloads_unchanged(detector, tmp_path):
    assert train_and_score(detector, tmp_path) == pytest.approx(1)
    detector.preprocessing = Preprocessing(
        IntensityRange(7000, 8000), PixelSettings(polarity="black_hot")
    )
    save_detector(detector, tmp_path)
    loaded = load_detector(tmp_path)
    assert loaded.class_names == CLASS_NAMES
    assert loaded.preprocessing == detector.preprocessing
    expected, actual = (next(detect_objects(d, create_images())) for d in (detector, loaded))
    np.testing.assert_array_equal(actual.to_rows(), expected.to_rows())


def test_detector_does_not_learn_from_a_negated_loss(detector, tmp_path):
    compute_losses = detector.compute_losses
    detector.compute_losses = lambda batch: {k: -v for k, v in compute_losses(batch).items()}
    assert train_and_score(detector, tmp_path) < 0.5
