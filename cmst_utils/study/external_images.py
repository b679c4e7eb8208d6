"""Matching the images that an external tool has stylized to their source images, by name."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from cmst_utils.common.errors import CmstError
from cmst_utils.common.files import compute_digest
from cmst_utils.data.pixels.io import EncodedImage, find_images
from cmst_utils.structures.frames import Frame, FrameSet, ImageFile

MAX_ASPECT_RATIO_CHANGE = 1.15  # tools round image sizes; a larger change may be a crop


def match_stylized_images(color_frames: FrameSet, directory: Path) -> FrameSet:
    """Replace each frame's image with the one of the same stem in `directory`, at any size."""
    if not directory.is_dir():
        raise CmstError(f"stylized_folders names {directory}, which is not a directory.")
    paths_by_stem = defaultdict(list)
    for path in find_images(directory):
        paths_by_stem[path.stem].append(path)
    missing = [f.image.path for f in color_frames if f.image.path.stem not in paths_by_stem]
    if missing:
        raise CmstError(
            f"{directory} lacks {len(missing)} of the {len(color_frames)} color images, such as "
            f"{missing[0].name}. Stylize every image in data/color/train.json, and keep its name."
        )
    return color_frames.with_frames(
        _replace_image(f, paths_by_stem[f.image.path.stem], directory) for f in color_frames
    )


def _replace_image(frame: Frame, candidates: list[Path], directory: Path) -> Frame:
    source = frame.image.path
    if len(candidates) > 1:  # select by subdirectory
        parts = {path: path.relative_to(directory).parts for path in candidates}
        candidates = [p for p in candidates if parts[p][:-1] == source.parts[-len(parts[p]) : -1]]
    if len(candidates) != 1:
        raise CmstError(
            f"Several images in {directory} have the name of {source}. "
            "Keep only one of them, or use the same subdirectories as the source images."
        )
    image = EncodedImage(candidates[0])
    ratio = image.metadata.width * frame.height / (image.metadata.height * frame.width)
    if max(ratio, 1 / ratio) > MAX_ASPECT_RATIO_CHANGE:
        raise CmstError(
            f"{image.path} has a different aspect ratio than its {frame.width}x{frame.height} "
            "source image, so the boxes may be misaligned. Save it uncropped, at that aspect ratio."
        )
    return replace(frame, image=ImageFile(image.path, compute_digest(image.data)))
