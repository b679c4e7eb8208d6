import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torchvision.ops import box_convert

from cmst_utils import CmstError
from cmst_utils.common.runtime import RuntimeContext
from cmst_utils.data.preprocessing import Preprocessing
from cmst_utils.detectors.inference import detect_objects
from cmst_utils.detectors.serialization import WEIGHTS_FILE
from cmst_utils.detectors.yolo.detector import YoloDetector
from cmst_utils.detectors.yolo.network import build_network
from cmst_utils.params.detector import PROFILES, DetectorSettings
from cmst_utils.structures.batches import DetectionBatch
from cmst_utils.structures.frames import ANY_CLASS
from cmst_utils.study.detector_jobs import run_training_job

SMOKE = DetectorSettings(**PROFILES["smoke"])


def test_ignore_region_gives_no_background_gradient():
    detector = YoloDetector(SMOKE, "ab", 64).train()
    batch = DetectionBatch(
        images=torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8),
        boxes=torch.tensor([[[0, 0, 16, 16], [0, 0, 64, 24]], [[32, 0, 64, 64], [0, 0, 0, 0.0]]]),
        labels=torch.tensor([[0, ANY_CLASS], [1, 0]]),
        is_target=torch.tensor([[True, False], [False, False]]),
        is_ignored=torch.tensor([[False, True], [True, False]]),
    )
    predictions = detector.network(batch.images / 255)
    total_loss = sum(detector.loss(predictions, batch).values())
    (gradient,) = torch.autograd.grad(total_loss, predictions["scores"])
    expected = torch.ones(2, 2, 8, 8, dtype=torch.bool)
    expected[0, :, :3] = expected[1, 1, :, 4:] = False
    expected[0, 0, :2, :2] = True
    assert torch.equal(gradient[..., :64].view(2, 2, 8, 8) != 0, expected)


@pytest.mark.parametrize(("seed", "box_count"), [(0, 0), (1, 1), (2, 12), (3, 90)])
def test_loss_and_gradients_equal_those_of_ultralytics(seed, box_count):
    from ultralytics.cfg import get_cfg
    from ultralytics.utils.loss import v8DetectionLoss

    torch.manual_seed(seed)
    detector = YoloDetector(SMOKE, "abc", 128).train()
    detector.network.args = get_cfg()
    origins = torch.rand(4, 32, 2) * 80
    boxes = torch.cat([origins, origins + 3 + torch.rand(4, 32, 2) * 45], 2)
    labels = torch.randint(3, (4, 32))
    is_target = (torch.randperm(128) < box_count).view(4, 32)
    images = torch.randint(256, (4, 3, 128, 128), dtype=torch.uint8)
    batch = DetectionBatch(images, boxes, labels, is_target, torch.zeros_like(is_target))
    predictions = detector.network(images / 255)
    actual = 4 * torch.stack(list(detector.loss(predictions, batch).values()))
    targets = {
        "batch_idx": is_target.nonzero()[:, 0],
        "cls": labels[is_target],
        "bboxes": box_convert(boxes[is_target] / 128, "xyxy", "cxcywh"),
    }
    expected = v8DetectionLoss(detector.network)(predictions, targets)[0]
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    outputs = [predictions["scores"], predictions["boxes"]]
    gradients = [torch.autograd.grad(loss.sum(), outputs) for loss in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


def test_detections_are_in_the_pixels_of_the_input_frame():
    class ConstantNetwork(torch.nn.Linear):
        def forward(self, images):
            assert images.shape == (1, 3, 64, 128)
            rows = [[20, 10, 8, 4, 0.9, 0.3], [20, 10, 8, 4.2, 0.8, 0], [9, 9, 2, 2, 0, 0]]
            return torch.tensor(rows).T[None], None

    detector = YoloDetector(SMOKE, "ab", 100)
    detector.network = ConstantNetwork(1, 1)
    (detections,) = detect_objects(detector, [np.zeros((100, 200), np.uint8)])
    expected = np.array([[32, 16, 48, 24, 0.9, 0], [32, 16, 48, 24, 0.3, 1]])
    assert detections.to_rows() == pytest.approx(expected)


def test_paper_model_is_yolov3u():
    network = build_network(DetectorSettings(), 80)
    assert sum(parameter.numel() for parameter in network.parameters()) == 103_754_144


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_initial_weights_fill_all_but_the_class_outputs(suffix, tmp_path):
    pretrained = build_network(DetectorSettings(model="yolo11n"), 80)
    path = tmp_path / f"weights{suffix}"
    if suffix == ".pt":
        torch.save({"model": pretrained}, path)
    else:
        save_file(pretrained.state_dict(), path)
    network = build_network(DetectorSettings(model="yolo11n", weights=path), 2)
    assert torch.equal(network.model[0].conv.weight, pretrained.model[0].conv.weight)
    with pytest.raises(CmstError, match=r"Set detector\.model"):
        build_network(SMOKE.model_copy(update={"weights": path}), 2)


@pytest.fixture
def train_weights(save_frames):
    images = np.random.default_rng(0).integers(0, 256, (1, 80, 96), np.uint8)
    frames = save_frames("real", images, [30, 20, 60, 70], [0])

    def run_training(context, step_count, **overrides):
        settings = SMOKE.model_copy(update=overrides)
        run_training_job(context, frames, settings, step_count, 0, Preprocessing())
        return (context.directory / WEIGHTS_FILE).read_bytes()

    return run_training


def test_few_labeled_frames_lower_the_learning_rate(train_weights, tmp_path):
    cpu = DetectorSettings(**PROFILES["cpu"])
    assert [cpu.get_learning_rate(count) for count in (2, 16, 432, 800)] == [
        0.0005,
        0.001,
        0.003,
        0.003,
    ]
    scaled = train_weights(RuntimeContext(tmp_path / "scaled"), 1, full_rate_frames=27)
    explicit = train_weights(RuntimeContext(tmp_path / "explicit"), 1, learning_rate=0.001)
    assert scaled == explicit != train_weights(RuntimeContext(tmp_path / "default"), 1)


def test_loader_threads_and_resuming_change_no_weight(train_weights, tmp_path):
    class InterruptedContext(RuntimeContext):
        def report_progress(self, completed, total):
            if completed == 3:
                raise KeyboardInterrupt

    expected = train_weights(RuntimeContext(tmp_path / "uninterrupted"), 4)
    with pytest.raises(KeyboardInterrupt):
        train_weights(InterruptedContext(tmp_path / "resumed", checkpoint_seconds=0), 4)
    assert train_weights(RuntimeContext(tmp_path / "resumed", loader_threads=2), 4) == expected
