"""Finding frames that are duplicates or near-duplicates of other frames."""

from collections.abc import Callable, Iterable, Sequence

import cv2
import numpy as np
from scipy.spatial import KDTree

from cmst_utils.data.pixels.defects import remove_defects

_THUMBNAIL_SIZE = 64
_DCT_SIZE = 4  # size of the low-frequency DCT block that the k-d tree indexes
_MAX_RMS = 0.2  # of the difference, in standard deviations of a frame
_MAX_LOCAL_DIFFERENCE = 0.5  # above this, an object has appeared, disappeared or moved
_FIXED_CAMERA_FRACTION = 0.25
_CANDIDATE_COUNT = 32
_DETAIL_SIZE = 192
_DETAIL_CANDIDATE_COUNT = 2
_MAX_DETAIL_DIFFERENCE = 1.0
_MAX_REENCODING_RMS = 0.05
_MAX_REENCODING_DIFFERENCE = 0.25


def create_thumbnail(values: np.ndarray, size: int = _THUMBNAIL_SIZE) -> np.ndarray:
    """Return float16 (size, size) with zero mean and unit std: invariant to gain and offset."""
    values = values.astype(np.float32) if values.dtype == np.uint8 else remove_defects(values)
    image = cv2.resize(values, (size, size), interpolation=cv2.INTER_AREA).astype(np.float64)
    image -= image.mean()
    return (image / image.std() if image.std() > 1e-6 else 0 * image).astype(np.float16)


def _compute_dct_features(thumbnails: Iterable[np.ndarray]) -> np.ndarray:
    """Return low frequencies, (N, 16), whose distances never exceed the RMS difference."""
    spectra = (cv2.dct(thumbnail.astype(np.float32)) for thumbnail in thumbnails)
    return np.array([(dct[:_DCT_SIZE, :_DCT_SIZE] / _THUMBNAIL_SIZE).ravel() for dct in spectra])


def _measure_local_difference(first: np.ndarray, second: np.ndarray) -> float:
    """Return how far any pixel is outside the range of the other image's 3x3 neighborhood."""
    kernel = np.ones((3, 3), np.uint8)
    pair = (first.astype(np.float32), second.astype(np.float32))
    return max(
        max((image - cv2.dilate(other, kernel)).max(), (cv2.erode(other, kernel) - image).max())
        for image, other in (pair, pair[::-1])
    )


def _is_same_view(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(first.any() and np.mean((first.astype(np.float32) - second) ** 2) < _MAX_RMS**2)


def _measure_detail_difference[T](first: T, second: T, read: Callable[[T], np.ndarray]) -> float:
    thumbnails = (create_thumbnail(read(frame), _DETAIL_SIZE) for frame in (first, second))
    return _measure_local_difference(*thumbnails)


def is_reencoded_copy[T](
    first: T, second: T, get_thumbnail: Callable[[T], np.ndarray], read: Callable[[T], np.ndarray]
) -> bool:
    """Whether two frames differ by no more than compression or resizing does."""
    difference = get_thumbnail(first).astype(np.float32) - get_thumbnail(second)
    return (
        bool(np.mean(difference**2) < _MAX_REENCODING_RMS**2)
        and _measure_detail_difference(first, second, read) < _MAX_REENCODING_DIFFERENCE
    )


def find_near_duplicates[T](
    frames: Sequence[T],
    others: Sequence[T],
    get_thumbnail: Callable[[T], np.ndarray],
    read: Callable[[T], np.ndarray],
) -> list[bool]:
    """For each frame, whether one of the others shows the same view.

    If many do, the camera is fixed, so the objects must match too. `read` returns a frame's
    pixels, for comparing small objects at a higher resolution.
    """
    if not frames or not others:
        return [False] * len(frames)
    tree = KDTree(_compute_dct_features(map(get_thumbnail, others)))
    features = _compute_dct_features(map(get_thumbnail, frames))
    _, nearest = tree.query(features, k=_CANDIDATE_COUNT, distance_upper_bound=_MAX_RMS)
    matches = []
    for thumbnail, row in zip(map(get_thumbnail, frames), nearest, strict=True):
        neighbors = (others[index] for index in row[row < len(others)])
        matches.append([n for n in neighbors if _is_same_view(thumbnail, get_thumbnail(n))])
    if sum(map(bool, matches)) <= _FIXED_CAMERA_FRACTION * len(frames):
        return list(map(bool, matches))

    def has_same_objects(frame: T, candidates: list[T]) -> bool:
        thumbnail = get_thumbnail(frame)
        differences = [
            _measure_local_difference(thumbnail, get_thumbnail(other)) for other in candidates
        ]
        return any(
            differences[index] < _MAX_LOCAL_DIFFERENCE
            and _measure_detail_difference(frame, candidates[index], read) < _MAX_DETAIL_DIFFERENCE
            for index in np.argsort(differences, kind="stable")[:_DETAIL_CANDIDATE_COUNT]
        )

    return list(map(has_same_objects, frames, matches))
