"""Listing the input images of `cmst stylize` and `cmst detect`, which do not read videos."""

import sys
from pathlib import Path

from cmst_utils.common.errors import CmstError
from cmst_utils.data.file_index import VIDEO_SUFFIXES, FileIndex

_VIDEO_HINT = "Extract the frames as images first, such as with: ffmpeg -i VIDEO frames/%06d.png"


def find_input_images(source: Path) -> dict[str, Path]:
    """Map relative names to the images of a directory, or one file's name to that file."""
    if not source.exists():
        raise CmstError(f"{source} does not exist. Pass a directory of images, or one image.")
    if source.is_file():
        if source.suffix.lower() in VIDEO_SUFFIXES:
            raise CmstError(f"{source} is a video. {_VIDEO_HINT}")
        return {source.name: source}
    file_index = FileIndex(source)
    videos = file_index.find_by_suffix(*VIDEO_SUFFIXES)
    if not file_index.images:
        detail = f", but has videos, such as {videos[0].name}. {_VIDEO_HINT}" if videos else "."
        raise CmstError(f"{source} contains no images{detail}")
    if videos:
        print(f"Videos skipped: {len(videos)} (first: {videos[0]}). {_VIDEO_HINT}", file=sys.stderr)
    return {path.relative_to(source).as_posix(): path for path in sorted(file_index.images)}
