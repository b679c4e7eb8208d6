"""The registry of detector families, and saved detectors. Loading executes no code from files."""

from pathlib import Path
from pkgutil import resolve_name

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from cmst_utils.common.devices import move_to_device
from cmst_utils.common.errors import CmstError
from cmst_utils.common.files import atomic_path, check_format_version, read_json, write_json
from cmst_utils.data.preprocessing import Preprocessing
from cmst_utils.detectors.base import Detector

DETECTOR_FORMAT = 1
SETTINGS_FILE = "detector.json"
WEIGHTS_FILE = "detector.safetensors"
# Import paths, so that only the library of the family in use is imported.
FAMILIES = {
    "yolo": "cmst_utils.detectors.yolo.detector:YoloDetector",
    "transformers": "cmst_utils.detectors.huggingface.detector:TransformersDetector",
    "ensemble": "cmst_utils.detectors.ensemble:EnsembleDetector",
}


def save_detector(detector: Detector, directory: Path, **metadata: object) -> None:
    state = {key: value.cpu().contiguous() for key, value in detector.network.state_dict().items()}
    with atomic_path(directory / WEIGHTS_FILE) as temporary_path:
        save_file(state, temporary_path)
    content = {
        "format": DETECTOR_FORMAT,
        "family": detector.family,
        "classes": detector.class_names,
        "frame_size": detector.frame_size,
        "settings": detector.get_config(),
        "input": detector.preprocessing.to_json(),
    }
    write_json(directory / SETTINGS_FILE, content | metadata)


def load_detector(directory: Path, device: str = "cpu") -> Detector:
    """Load a saved detector in evaluation mode."""
    content = read_json(directory / SETTINGS_FILE)
    check_format_version(content["format"], DETECTOR_FORMAT, directory / SETTINGS_FILE)
    try:
        family = resolve_name(FAMILIES[content.get("family", "yolo")])
        detector = family.from_config(
            content["settings"], content["classes"], content["frame_size"]
        )
        detector.network.load_state_dict(load_file(directory / WEIGHTS_FILE))
    except (OSError, KeyError, ValueError, RuntimeError, SafetensorError) as error:
        raise CmstError(
            f"The detector in {directory} is corrupt ({error!r}). Delete it and run again."
        ) from error
    if "input" in content:
        detector.preprocessing = Preprocessing.from_json(content["input"])
    return move_to_device(detector, device).eval()
