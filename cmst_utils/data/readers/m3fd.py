"""M3FD: the detection set, its scene directories, and TarDAL's YOLO version."""

from collections.abc import Sequence
from pathlib import Path

from cmst_utils.common.errors import CmstError
from cmst_utils.data.file_index import FileIndex
from cmst_utils.data.readers import voc, yolo
from cmst_utils.data.readers.pairing import pair_images
from cmst_utils.data.readers.parsing import find_split_name, read_label_json
from cmst_utils.data.readers.split_lists import apply_split_lists, find_split_lists
from cmst_utils.data.readers.yolo_config import YoloConfig
from cmst_utils.data.records import RawDataset, Record, WarningCounter
from cmst_utils.params.datasets import SourceSettings

# The order in TarDAL's code; its README swaps Lamp and Motorcycle.
TARDAL_NAMES = dict(enumerate(("People", "Car", "Bus", "Lamp", "Motorcycle", "Truck")))
_IMAGE_DIRECTORY_NAMES = ("ir", "vi", "vis")


def matches_layout(file_index: FileIndex) -> bool:
    is_tardal = {"ir", "vi", "labels", "meta"} <= file_index.directory_names
    return is_tardal or {"ir", "vis", "annotation"} <= file_index.directory_names


def _select_scene_directories(file_index: FileIndex, warnings: WarningCounter) -> list[Path]:
    """Return the parents of the image directories, without the fusion set and duplicate copies."""
    directories = [directory.parent for directory in file_index.find_directories("ir")]
    labels = file_index.find_directories("annotation") or file_index.find_directories("labels")
    label_parents = {directory.parent for directory in labels}
    labeled = [directory for directory in directories if directory in label_parents]
    if not labeled:
        return [file_index.root]
    stems = {image.stem for image in file_index.get_subtree(labeled[0]).images}
    selected = []
    for directory in directories:
        images = file_index.get_subtree(directory).images
        is_fusion_set = "fusion" in file_index.format_path(directory)
        is_copy = len(labeled) == 1 and any(image.stem in stems for image in images)
        if directory in label_parents or not (is_fusion_set or is_copy):
            selected.append(directory)
            continue
        for _ in images:
            warnings.add("Images skipped as the fusion set or a duplicate copy", directory.name)
    return selected


def _assign_tardal_scenes(records: Sequence[Record], file: Path) -> None:
    """Set each record's sequence from the frame ranges in TarDAL's scenario.json."""
    try:
        ranges = [
            (range(int(span["min"]), int(span["max"]) + 1), f"{condition['name']}/{scene['name']}")
            for condition in read_label_json(file)
            for scene in condition["scene"]
            for span in scene["range"]
        ]
    except (KeyError, TypeError, ValueError) as error:
        raise CmstError(f"{file} is not TarDAL's scene list ({error!r}). Restore it.") from error
    for record in records:
        if record.path.stem.isdecimal():
            frame_index = int(record.path.stem)
            record.sequence = next((name for span, name in ranges if frame_index in span), None)


def read_dataset(file_index: FileIndex, settings: SourceSettings) -> RawDataset:
    warnings = WarningCounter()
    directories = _select_scene_directories(file_index, warnings)
    scene_by_file = {file: d for d in directories for file in file_index.get_subtree(d).files}
    images = [i for i in file_index.find_images_in(*_IMAGE_DIRECTORY_NAMES) if i in scene_by_file]
    subtree = FileIndex(file_index.root, scene_by_file)
    dataset = pair_images(subtree, images, settings)
    if subtree.find_by_suffix(".xml"):
        dataset.notes += voc.label_records(subtree, dataset.records)
    else:
        yolo.label_records(subtree, dataset.records, YoloConfig(file_index, TARDAL_NAMES), warnings)
    for record in dataset.records if len(directories) > 1 else ():
        scene_name = scene_by_file[record.path].relative_to(file_index.root).as_posix()
        if not find_split_name([Path(scene_name).name]):
            record.sequence = scene_name
    if scenario_files := file_index.find_by_name("scenario.json"):
        _assign_tardal_scenes(dataset.records, scenario_files[0])
    list_files = find_split_lists(subtree) or find_split_lists(file_index)
    apply_split_lists(file_index, dataset, list_files)
    scene_splits = {(record.sequence, record.split) for record in dataset.records if record.split}
    dataset.split_leaks = len(scene_splits) > len({scene for scene, _ in scene_splits})
    dataset.notes += warnings.format_notes()
    return dataset
