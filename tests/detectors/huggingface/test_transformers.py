import pytest
import torch
from torchvision.ops import box_convert

from cmst_utils import CmstError
from cmst_utils.adaptation.pretrained import load_pretrained_detector, match_class_names
from cmst_utils.detectors.huggingface.loss import compute_set_losses
from cmst_utils.structures.batches import DetectionBatch
from cmst_utils.structures.frames import ANY_CLASS


def create_batch(boxes, labels, is_target):
    images = torch.zeros(len(boxes), 3, 100, 200, dtype=torch.uint8)
    return DetectionBatch(images, boxes, labels, is_target, ~is_target)


def test_losses_equal_those_of_transformers():
    from transformers.loss.loss_for_object_detection import HungarianMatcher, ImageLoss

    torch.manual_seed(0)
    logits = torch.randn(2, 9, 4)
    boxes = torch.rand(2, 9, 4) * 0.4 + 0.2
    targets = torch.rand(2, 3, 4) * 0.4 + 0.2
    labels = torch.randint(3, (2, 3))
    corners = box_convert(targets, "cxcywh", "xyxy") * torch.tensor([200, 100] * 2)
    batch = create_batch(corners, labels, torch.ones(2, 3, dtype=torch.bool))
    actual = compute_set_losses(logits[None], boxes[None], batch, has_background=True)
    criterion = ImageLoss(HungarianMatcher(1, 5, 2), 3, 0.1, ["labels", "boxes"])
    annotations = [{"class_labels": a, "boxes": b} for a, b in zip(labels, targets, strict=True)]
    expected = criterion({"logits": logits, "pred_boxes": boxes}, annotations)
    torch.testing.assert_close(actual["class"], expected["loss_ce"])
    torch.testing.assert_close(actual["box"], 5 * expected["loss_bbox"])
    torch.testing.assert_close(actual["giou"], 2 * expected["loss_giou"])


@pytest.mark.parametrize("has_background", [True, False])
@pytest.mark.parametrize(("label", "is_penalized"), [(0, False), (ANY_CLASS, False), (1, True)])
def test_query_in_an_ignore_region_of_its_class_is_not_penalized(
    has_background, label, is_penalized
):
    logits = torch.tensor([9.0, -9, 0][: 2 + has_background]).expand(1, 1, 1, -1)
    boxes = torch.tensor([0.2, 0.2, 0.1, 0.1]).expand(1, 1, 1, -1)
    region = torch.tensor([[[0.0, 0, 100, 50]]])
    batch = create_batch(region, torch.tensor([[label]]), torch.tensor([[False]]))
    loss = compute_set_losses(logits, boxes, batch, has_background)["class"]
    assert loss > 5 if is_penalized else loss < 1e-3


@pytest.mark.parametrize("model_type", ["detr", "conditional_detr"])
def test_selected_classes_keep_their_pretrained_scores(model_type, save_tiny_transformer):
    detector = load_pretrained_detector(str(save_tiny_transformer(model_type)))
    indices = match_class_names(detector, ["Cars", "pedestrian", "deer"])
    assert indices == [3, 1, None]
    images = torch.randint(256, (1, 3, 64, 96), dtype=torch.uint8)
    with torch.no_grad():
        (before,) = detector.predict_boxes(images, 0)
        detector.select_classes(["Cars", "pedestrian"], indices[:2])
        (after,) = detector.predict_boxes(images, 0)
    for label, index in enumerate(indices[:2]):
        expected = before.scores[before.labels == index]
        assert after.scores[after.labels == label] == pytest.approx(expected, rel=1e-5)


def test_directory_without_a_detector_is_named(tmp_path):
    with pytest.raises(CmstError, match=f"Cannot load '{tmp_path}' as a transformers detector"):
        load_pretrained_detector(str(tmp_path))
