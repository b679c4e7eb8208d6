"""Stylizing every image under a directory, on all cores."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from tqdm import tqdm

from cmst_utils.common.errors import CmstError, create_partial_failure_error
from cmst_utils.common.files import compute_digest, compute_file_digest
from cmst_utils.data.file_index import IMAGE_SUFFIXES
from cmst_utils.data.pixels.io import encode_image, read_color
from cmst_utils.stylizers.base import Stylizer
from cmst_utils.workflows.inputs import find_input_images
from cmst_utils.workflows.output_log import LOG_FILE, OutputLog


def _find_inputs(source: Path, destination: Path, file_name: str | None) -> dict[str, Path]:
    """Map each output's relative name to its input. Names keep their suffix, so none collide."""
    inputs = find_input_images(source)
    if source.is_file():
        if Path(file_name or source.name).suffix.lower() not in IMAGE_SUFFIXES:
            raise CmstError(f"{source} must end in one of {', '.join(sorted(IMAGE_SUFFIXES))}.")
        return {file_name or source.name: source}
    parents = {(destination / name).parent for name in inputs}
    if any(parent.resolve().is_relative_to(source.resolve()) for parent in parents):
        raise CmstError(f"Writing to {destination} would change {source}. Choose another path.")
    return inputs


def _check_distinct_paths(inputs: dict[str, Path], destination: Path) -> None:
    """Reject an output that is also an input, or that is the same file as another output."""
    existing_paths = [path for name in inputs if (path := destination / name).exists()]
    input_paths = {path.resolve() for path in inputs.values()} if existing_paths else set()
    for path in existing_paths:
        if path.resolve() in input_paths:
            raise CmstError(f"{path} is one of the input images. Choose another directory.")
    if len({name.casefold() for name in inputs}) < len(inputs):
        destination.mkdir(parents=True, exist_ok=True)
        (destination / LOG_FILE).touch()
        if (destination / LOG_FILE.upper()).exists():
            raise CmstError(
                f"Some input names differ only in letter case, and {destination} is "
                "case-insensitive. Rename them, or write to another file system."
            )


def stylize_images(
    stylizer: Stylizer, source: Path, destination: Path, seed: int = 0, overwrite: bool = False
) -> int:
    """Write each image with its relative name and format. Return the image count.

    Sampling depends only on `seed` and the name. An unreadable image does not stop the others.
    """
    file_name = None
    if source.is_file() and destination.suffix.lower() in IMAGE_SUFFIXES:
        file_name = destination.name
        destination = destination.parent
    inputs = _find_inputs(source, destination, file_name)
    _check_distinct_paths(inputs, destination)
    log = OutputLog(destination)

    def render_image(name: str) -> bytes:
        rng = np.random.default_rng(int(compute_digest([seed, name]), 16))
        return encode_image(stylizer(read_color(inputs[name]), rng=rng), Path(name).suffix)

    def check_output(name: str) -> None:
        path = destination / name
        if not path.exists() or not inputs[name].is_file():
            return
        if log.is_replaceable(name, compute_file_digest(inputs[name])):
            return
        # An output that the log lacks is safe to replace with identical bytes.
        with suppress(CmstError):
            if path.is_file() and path.read_bytes() == render_image(name):
                return
        raise CmstError(
            f"{path} exists, and is not an unmodified output for {inputs[name]}. "
            "Choose another directory, or pass --overwrite."
        )

    def convert_image(name: str) -> str | None:
        try:
            content = render_image(name)
        except CmstError as error:
            return str(error)
        log.write(name, content, compute_file_digest(inputs[name]))
        return None

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        if not overwrite:
            list(pool.map(check_output, inputs))
        errors = pool.map(convert_image, inputs)
        progress = tqdm(errors, total=len(inputs), unit="image", delay=1, disable=None)
        failures = [failure for failure in progress if failure]
    if failures:
        raise create_partial_failure_error(failures, len(inputs), destination)
    return len(inputs)
