import pytest
import torch

from cmst_utils import CmstError
from cmst_utils.adaptation.pretrained import load_pretrained_detector
from cmst_utils.detectors.serialization import load_detector, save_detector
from cmst_utils.detectors.yolo.library import tasks
from cmst_utils.structures.batches import DetectionBatch


def save_checkpoint(path, config_file):
    network = tasks.DetectionModel(config_file, nc=80, verbose=False).eval()
    for *_, layer in network.model[-1].cv3:
        torch.nn.init.normal_(layer.bias)
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save({"model": network}, path)
    return network


@pytest.mark.parametrize("model", ["yolo11n", "yolo26n"])
def test_selected_classes_keep_their_weights_train_and_reload(model, tmp_path):
    network = save_checkpoint(tmp_path / "best.pt", f"{model}.yaml")
    network.model[-1].end2end = False
    detector = load_pretrained_detector(str(tmp_path / "best.pt"))
    detector.select_classes(["car", "person"], [2, 0])
    save_detector(detector, tmp_path)
    detector = load_detector(tmp_path)
    images = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
    expected = network(images / 255)[0][:, [0, 1, 2, 3, 6, 4]]
    torch.testing.assert_close(detector.network(images / 255)[0], expected)

    labels = torch.zeros(2, 1, dtype=torch.long)
    boxes = torch.tensor([8.0, 8, 40, 50]).expand(2, 1, 4)
    batch = DetectionBatch(images, boxes, labels, labels == 0, labels == 1)
    sum(detector.train().compute_losses(batch).values()).backward()
    assert all(p.grad.isfinite().all() for p in detector.parameters() if p.requires_grad)


def test_known_name_is_downloaded_once(tmp_path, monkeypatch):
    urls = []

    def download_checkpoint(url, path):
        urls.append(url)
        save_checkpoint(tmp_path / "checkpoints" / "yolov8n.pt", "yolov8n.yaml")

    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path)
    monkeypatch.setattr(torch.hub, "download_url_to_file", download_checkpoint)
    for name in ("yolov8n", "yolov8n.pt"):
        assert len(load_pretrained_detector(name).class_names) == 80
    assert [url.rpartition("/")[2] for url in urls] == ["yolov8n.pt"]


def test_unusable_models_are_named(tmp_path):
    save_checkpoint(tmp_path / "segment.pt", "yolo11n-seg.yaml")
    (tmp_path / "text.pt").write_text("not a checkpoint")
    for name, message in [
        (tmp_path / "segment.pt", "was built from yolo11n-seg.yaml"),
        (tmp_path / "text.pt", "is not an ultralytics detection checkpoint"),
        (tmp_path / "missing.pt", "does not exist"),
        ("yolo99", "not the name of an ultralytics model"),
    ]:
        with pytest.raises(CmstError, match=message):
            load_pretrained_detector(str(name))
