"""Loading stylized color images: computed on each call, or read from a render job's output."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cmst_utils.common.runtime import RuntimeContext
from cmst_utils.data.pixels.io import read_color, read_gray, write_image
from cmst_utils.data.sampling import (
    compute_limited_size,
    load_color,
    load_gray,
    load_image,
    resize_image,
)
from cmst_utils.structures.frames import Frame, FrameSet, ImageFile
from cmst_utils.stylizers.base import Stylizer
from cmst_utils.stylizers.recipe import Recipe
from cmst_utils.stylizers.serialization import open_stylizer


def _get_rendered_path(job_directory: Path, frame: Frame) -> Path:
    return job_directory / "images" / f"{frame.image.digest}.png"


def render_color_images(
    context: RuntimeContext,
    recipe: Recipe,
    fit: Path | None,
    color_frames: FrameSet,
    photo_size: int,
) -> dict[str, int]:
    """Job: run an expensive stylizer once per color image, skipping existing outputs."""
    stylizer = open_stylizer(recipe, fit).to(context.device)
    for index, frame in enumerate(color_frames):
        path = _get_rendered_path(context.directory, frame)
        if not path.exists():
            size = compute_limited_size(frame, photo_size)
            rgb = resize_image(read_color(frame.image.path), *size)
            rng = np.random.default_rng(int(frame.image.digest, 16))
            write_image(path, stylizer.restage(rgb, frame, rng)[0])
        context.report_progress(index + 1, len(color_frames))
    return {"images": len(color_frames)}


def load_rendered_image(
    job_directory: Path, max_size: int, frame: Frame, rng: np.random.Generator
) -> tuple[np.ndarray, Frame]:
    """Load the frame's image from a finished `render_color_images` job."""
    file = ImageFile(_get_rendered_path(job_directory, frame), frame.image.digest)
    return load_image(file, read_gray, compute_limited_size(frame, max_size)), frame


def load_stylized_image(
    stylizer: Stylizer, max_size: int, frame: Frame, rng: np.random.Generator
) -> tuple[np.ndarray, Frame]:
    return stylizer.restage(load_color(frame, max_size), frame, rng)


def iterate_images(
    frames: FrameSet, size: int, recipe: Recipe | None, fit: Path | None, context: RuntimeContext
) -> Iterator[tuple[np.ndarray, Frame]]:
    """Yield each frame stylized with a fixed seed, or as a thermal frame if `recipe` is None."""
    stylizer = recipe and open_stylizer(recipe, fit).for_classes(frames.classes).to(context.device)
    for index, frame in enumerate(frames):
        if stylizer:
            yield load_stylized_image(stylizer, size, frame, np.random.default_rng(index))
        else:
            yield load_gray(frame, size), frame
        context.report_progress(index + 1, len(frames))
