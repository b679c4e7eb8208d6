"""Loading an ultralytics checkpoint with its classes, from a path or by its release name."""

from pathlib import Path

import torch

from cmst_utils.common.errors import CmstError
from cmst_utils.detectors.yolo.checkpoint import read_model_attributes
from cmst_utils.detectors.yolo.detector import YoloDetector
from cmst_utils.detectors.yolo.network import MODEL_NAME
from cmst_utils.params.detector import DetectorSettings

RELEASE_URL = "https://github.com/ultralytics/assets/releases/download/v8.4.0"


def load_ultralytics_model(name: str, frame_size: int) -> YoloDetector:
    """The architecture is built from ultralytics' own configuration, never from the file's."""
    path = Path(name).expanduser()
    if not path.is_file():
        path = _download_checkpoint(name)
    try:
        attributes = read_model_attributes(path)
        config = attributes["yaml"]
        model = Path(config["yaml_file"].replace("\\", "/")).stem
        class_names = [str(attributes["names"][index]) for index in range(config["nc"])]
    except Exception as error:  # a corrupt pickle can raise any type
        raise CmstError(f"{path} is not an ultralytics detection checkpoint: {error!r}") from error
    if not MODEL_NAME.fullmatch(model):
        model += str(config.get("scale") or "n")
    if not MODEL_NAME.fullmatch(model):
        raise CmstError(
            f"{path} was built from {config['yaml_file']}. Supported are the detection models of "
            "YOLOv3u, v5u, v8, v9, 11, 12 and 26."
        )
    settings = DetectorSettings(weights=path).model_copy(update={"model": model})
    return YoloDetector(settings, class_names, frame_size)


def _download_checkpoint(name: str) -> Path:
    stem = name.removesuffix(".pt")
    if not MODEL_NAME.fullmatch(stem):
        raise CmstError(f"{name} does not exist, and is not the name of an ultralytics model.")
    if stem.startswith(("yolov3", "yolov5")):  # their anchor-free releases
        stem = stem.removesuffix("u") + "u"
    path = Path(torch.hub.get_dir(), "checkpoints", f"{stem}.pt")
    if not path.is_file():
        url = f"{RELEASE_URL}/{path.name}"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(path))
        except OSError as error:
            raise CmstError(
                f"Cannot download {url}: {error}. Download it elsewhere, and pass its path."
            ) from error
    return path
