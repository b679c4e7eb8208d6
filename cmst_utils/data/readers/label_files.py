"""Matching images to their per-image label files, for YOLO and Pascal VOC."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from cmst_utils.data.file_index import FileIndex, group_by, normalize_name
from cmst_utils.data.readers.lookup import PathIndex, create_ambiguity_error
from cmst_utils.data.readers.pairing import Key, get_path_kind, get_scene_key
from cmst_utils.data.readers.parsing import get_directory_split, read_bytes
from cmst_utils.data.records import WarningCounter

_CONTAINER_NAMES = ("images", "labels", "jpegimages", "annotations")


def _get_exact_key(file_index: FileIndex, path: Path) -> Key:
    directories = (name for name in file_index.get_parts(path)[:-1] if name not in _CONTAINER_NAMES)
    return (*directories, normalize_name(path.stem))


def _select_file(file_index: FileIndex, image: Path, files: list[Path]) -> Path:
    """Select among label files with the image's scene key. Equally close ones must be copies."""
    if len(files) > 1:
        exact_key = _get_exact_key(file_index, image)
        files = (
            [file for file in files if _get_exact_key(file_index, file) == exact_key]
            or [file for file in files if normalize_name(file.stem) == normalize_name(image.stem)]
            or files
        )
        if len(set(map(read_bytes, files))) > 1:
            raise create_ambiguity_error(f"The labels of {image}", files)
    return files[0]


def _match_by_stem(
    file_index: FileIndex, images: Iterable[Path], files: Iterable[Path], any_directory: bool
) -> dict[Path, list[Path]]:
    """Group label files by image, where their directories do not mirror the images'."""
    path_index = PathIndex(file_index, images, by_stem=True)
    files_by_image = defaultdict(list)
    for file in files:
        directories = get_scene_key(file_index, file)[:-1]
        if not (any_directory or path_index.directory_names.issuperset(directories)):
            continue
        if image := path_index.find_file(Path(*directories, file.stem), file):
            splits = {get_directory_split(file_index, path) for path in (file, image)} - {None}
            is_ancestor = set(directories) <= set(file_index.get_parts(image))
            if is_ancestor or (any_directory and len(splits) < 2):
                files_by_image[image].append(file)
    return files_by_image


def _select_image(file_index: FileIndex, file: Path, images: list[Path]) -> Path:
    """Select the one image that a label file belongs to."""
    if len(images) > 1:
        key = _get_exact_key(file_index, file)
        images = [image for image in images if _get_exact_key(file_index, image) == key] or images
    if len(images) > 1:
        raise create_ambiguity_error(str(file), images)
    return images[0]


def match_label_files(
    file_index: FileIndex, images: Iterable[Path], files: Sequence[Path], any_directory: bool
) -> tuple[dict[Path, Path], list[Path]]:
    """Return each labeled image's label file, and the label files that match no image.

    With `any_directory`, a file also matches by stem from an unrelated directory. That is unsafe
    for YOLO, whose tools save predictions in the label format.
    """
    image_keys = {image: get_scene_key(file_index, image) for image in images}
    scene_keys = set(image_keys.values())
    file_keys = {file: get_scene_key(file_index, file) for file in files}
    # The other camera's labels apply only if this camera has none.
    kinds = {None, *(get_path_kind(file_index, image) for image in image_keys)}
    same_camera = [file for file in files if get_path_kind(file_index, file) in kinds]
    if any(file_keys[file] in scene_keys for file in same_camera):
        files = same_camera
    files_by_key = group_by(files, lambda file: file_keys[file])
    matches = {
        image: _select_file(file_index, image, files_by_key[key])
        for image, key in image_keys.items()
        if key in files_by_key
    }
    # A file whose directory mirrors an image directory can only match an image there.
    mirrored_directories = {image_keys[image][:-1] for image in matches}
    remaining = [file for file in files if file_keys[file][:-1] not in mirrored_directories]
    if remaining and len(matches) < len(image_keys):
        files_by_image = _match_by_stem(file_index, image_keys, remaining, any_directory)
        for image, group in files_by_image.items():
            if image not in matches:
                matches[image] = _select_file(file_index, image, group)
    images_by_file = group_by(matches, lambda image: matches[image])
    matches = {_select_image(file_index, f, group): f for f, group in images_by_file.items()}
    return matches, [file for file in files if file not in images_by_file]


def count_orphans(file_index: FileIndex, files: Iterable[Path], warnings: WarningCounter) -> None:
    for file in files:
        cause = "no image has their stem"
        if normalize_name(file.stem) in file_index.image_stems:
            cause = "the image with their stem has another label file or is in another directory"
        warnings.add(f"Label files skipped because {cause}", file.relative_to(file_index.root))
