"""Recognizing a dataset's frames in another dataset, before either one's intensity mapping."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from cmst_utils.common.files import atomic_path
from cmst_utils.data.splitting.similarity import match_views
from cmst_utils.structures.frames import UNLABELED

SIGNATURES_FILE = "signatures.npz"
HELD_OUT = "held_out"  # every frame that the dataset's fits may not use
TRAINING = ("train", UNLABELED)  # in the order of ThermalData.fit_frames


def write_signatures(
    directory: Path, groups: Mapping[str, tuple[Sequence[str], np.ndarray]]
) -> None:
    """Store each group's source digests and rank images (N, 32, 32), in frame order."""
    arrays = {f"{name}_digests": np.array(group[0], str) for name, group in groups.items()}
    arrays |= {f"{name}_ranks": group[1] for name, group in groups.items()}
    with atomic_path(directory / SIGNATURES_FILE) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def _read_signatures(directory: Path, groups: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    with np.load(directory / SIGNATURES_FILE) as arrays:
        return (
            np.concatenate([arrays[f"{name}_digests"] for name in groups]),
            np.concatenate([arrays[f"{name}_ranks"] for name in groups]),
        )


def find_shared_frames(
    directory: Path, groups: Sequence[str], other_directory: Path, other_groups: Sequence[str]
) -> np.ndarray:
    """For each frame of `groups`, whether `other_groups` of another dataset contain it."""
    digests, ranks = _read_signatures(directory, groups)
    other_digests, other_ranks = _read_signatures(other_directory, other_groups)
    return np.isin(digests, other_digests) | match_views(ranks, other_ranks)
