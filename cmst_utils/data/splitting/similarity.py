"""Comparing frames by content, whatever their intensity mapping."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np
from scipy.optimize import isotonic_regression
from scipy.stats import rankdata

RANK_SIZE = 32
_DESCRIPTOR_SIZE = 16
_BLUR_SIGMA = 1 / 8  # of the image size; the high-pass filter removes anything coarser
_MAX_EXACT_COUNT = 2048
_LEAF_SIZE = 512
_TREE_COUNT = 12
_CANDIDATE_COUNT = 4
_REFERENCE_RANK = 16  # the neighbor taken as the same location at another time
_MIN_LINK_SIMILARITY = 0.75
_MAX_DISTANCE_RATIO = 0.6
_MAX_SHIFT = 6  # pixels of a rank image
_MIN_SHIFTED_SIMILARITY = 0.8
_MIN_COPY_SIMILARITY = 0.8
_MIN_EXPLAINED_VARIANCE = 0.95
_BASELINE_COUNT = 16


def compute_rank_images(thumbnails: Iterable[np.ndarray]) -> np.ndarray:
    """Return each pixel's rank in its frame: float16 (N, 32, 32) in [-0.5, 0.5]."""
    size = (RANK_SIZE, RANK_SIZE)
    images = []
    for thumbnail in thumbnails:
        resized = cv2.resize(thumbnail.astype(np.float32), size, interpolation=cv2.INTER_AREA)
        images.append(((rankdata(resized) - 0.5) / resized.size - 0.5).astype(np.float16))
    return np.array(images, np.float16).reshape(-1, RANK_SIZE, RANK_SIZE)


def _apply_high_pass(image: np.ndarray) -> np.ndarray:
    image = image.astype(np.float32)
    return image - cv2.GaussianBlur(image, (0, 0), _BLUR_SIGMA * len(image))


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-3)


def _downsample_images(rank_images: np.ndarray) -> np.ndarray:
    factor = RANK_SIZE // _DESCRIPTOR_SIZE
    blocks = rank_images.reshape(-1, _DESCRIPTOR_SIZE, factor, _DESCRIPTOR_SIZE, factor)
    return blocks.mean(axis=(2, 4), dtype=np.float32)


def correlate_pairs(rank_images: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the correlation of whole frames, background included, for index pairs (P, 2)."""
    vectors = _normalize_rows(_downsample_images(rank_images).reshape(len(rank_images), -1))
    return np.array([vectors[first] @ vectors[second] for first, second in pairs])


def compute_descriptors(rank_images: np.ndarray) -> np.ndarray:
    """Return unit vectors (N, 256) without the dataset's mean (a fixed camera's background)."""
    vectors = _normalize_rows(_downsample_images(rank_images).reshape(len(rank_images), -1))
    return _normalize_rows(vectors - vectors.mean(axis=0))


def _iterate_leaves(
    vectors: np.ndarray, indices: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield the leaves of a random projection tree."""
    if len(indices) <= _LEAF_SIZE:
        yield indices
        return
    first, second = vectors[rng.choice(indices, 2, replace=False)]
    order = np.argsort(vectors[indices] @ (first - second), kind="stable")
    for half in np.array_split(indices[order], 2):
        yield from _iterate_leaves(vectors, half, rng)


def find_nearest(
    vectors: np.ndarray, count: int, is_target: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Find each row's most similar rows, best first: indices and dot products, (N, count).

    Exact up to 2,048 rows and approximate beyond, in O(N log N). Missing neighbors have -inf.
    """
    rng = np.random.default_rng(0)
    nearest = np.zeros((len(vectors), count), np.int64)
    scores = np.full((len(vectors), count), -np.inf, np.float32)
    indices = np.arange(len(vectors))
    is_exact = len(vectors) <= _MAX_EXACT_COUNT
    for _ in range(1 if is_exact else _TREE_COUNT):
        for leaf in [indices] if is_exact else _iterate_leaves(vectors, indices, rng):
            products = vectors[leaf] @ vectors[leaf].T
            np.fill_diagonal(products, -np.inf)
            if is_target is not None:
                products[:, ~is_target[leaf]] = -np.inf
            # Earlier trees' results in this leaf are in `products` again.
            earlier = np.where(np.isin(nearest[leaf], leaf), -np.inf, scores[leaf])
            products = np.hstack([earlier, products])
            candidates = np.hstack([nearest[leaf], np.broadcast_to(leaf, (len(leaf), len(leaf)))])
            best = np.argpartition(-products, count - 1, axis=1)[:, :count]
            nearest[leaf] = np.take_along_axis(candidates, best, 1)
            scores[leaf] = np.take_along_axis(products, best, 1)
    order = np.argsort(-scores, axis=1, kind="stable")
    return np.take_along_axis(nearest, order, 1), np.take_along_axis(scores, order, 1)


def _is_shifted_view(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two high-passed rank images match after a pan or tilt of at least one pixel."""
    center = first[_MAX_SHIFT:-_MAX_SHIFT, _MAX_SHIFT:-_MAX_SHIFT]
    if center.std() < 1e-3:
        return False
    _, score, _, shift = cv2.minMaxLoc(cv2.matchTemplate(second, center, cv2.TM_CCOEFF_NORMED))
    return score > _MIN_SHIFTED_SIMILARITY and tuple(shift) != (_MAX_SHIFT, _MAX_SHIFT)


def find_similar_pairs(
    rank_images: np.ndarray, descriptors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return index pairs (P, 2), most similar first, and whether each is adjacent in a video."""
    nearest, scores = find_nearest(descriptors, _REFERENCE_RANK)
    reference = np.where(np.isfinite(scores), scores, 1).min(axis=1, keepdims=True)
    is_close = scores > _MIN_LINK_SIMILARITY
    is_close &= 1 - scores < _MAX_DISTANCE_RATIO * (1 - reference)
    rows, columns = np.nonzero(np.isfinite(scores[:, :_CANDIDATE_COUNT]))
    pairs = np.column_stack([rows, nearest[rows, columns]])
    filtered = [_apply_high_pass(image) for image in rank_images]
    is_shifted = [_is_shifted_view(filtered[first], filtered[second]) for first, second in pairs]
    is_link = is_close[rows, columns] | np.array(is_shifted, bool)
    order = np.lexsort((-scores[rows, columns], ~is_link))
    return pairs[order], is_link[order]


def rank_pair_similarity(descriptors: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """For index pairs (P, 2), the fraction of random frames that match the first frame worse.

    The mean is 0.5 for unrelated frames, and approaches 1 for adjacent frames of a video.
    """
    rng = np.random.default_rng(0)
    first = descriptors[pairs[:, 0]]
    similarity = (first * descriptors[pairs[:, 1]]).sum(axis=1)
    signs = np.zeros(len(pairs))
    for _ in range(_BASELINE_COUNT):
        offsets = rng.integers(1, max(2, len(descriptors)), len(pairs))
        others = (pairs[:, 0] + offsets) % len(descriptors)
        signs += np.sign(similarity - (first * descriptors[others]).sum(axis=1))
    return 0.5 + signs / (2 * _BASELINE_COUNT)


def _is_monotonic_function(inputs: np.ndarray, outputs: np.ndarray) -> bool:
    """Whether `outputs` is `inputs` under an increasing mapping, such as a clipping window."""
    _, groups, counts = np.unique(inputs.ravel(), return_inverse=True, return_counts=True)
    values = outputs.ravel().astype(np.float64)
    fitted = isotonic_regression(np.bincount(groups, values) / counts, weights=counts).x[groups]
    return bool(np.mean((values - fitted) ** 2) < (1 - _MIN_EXPLAINED_VARIANCE) * values.var())


def match_views(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Whether each rank image of `queries` shows a view in `references`, in either polarity."""
    is_match = np.zeros(len(queries), bool)
    if not len(queries) or not len(references):
        return is_match
    images = np.concatenate([queries, references, -references])
    vectors = _normalize_rows(
        np.array([_apply_high_pass(resized).ravel() for resized in _downsample_images(images)])
    )
    nearest, scores = find_nearest(vectors, 2, np.arange(len(images)) >= len(queries))
    for index, query in enumerate(queries):
        candidates = images[nearest[index, np.isfinite(scores[index])]]
        is_match[index] = scores[index, 0] > _MIN_COPY_SIMILARITY or any(
            _is_monotonic_function(query, other) or _is_monotonic_function(other, query)
            for other in candidates
        )
    return is_match
