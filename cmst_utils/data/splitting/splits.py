"""Dividing a thermal dataset so that a scene, and adjacent frames, stay in one split."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from cmst_utils.common.errors import CmstError
from cmst_utils.data.records import RawDataset, Record, WarningCounter
from cmst_utils.data.splitting.frame_names import parse_names
from cmst_utils.data.splitting.holdout import EXCLUDED, TEST, TRAIN, VAL, HoldoutSampler
from cmst_utils.data.splitting.scene_index import SceneIndex, measure_distances
from cmst_utils.params.datasets import ThermalSettings
from cmst_utils.structures.frames import SPLITS

_UNASSIGNED = -2
_MIN_LEAK_COUNT = 3
_MAX_ADJACENT_FRACTION = 0.25  # of held-out frames; beyond these, a split is per-frame
_MAX_UNORDERED_FRACTION = 0.08
_MAX_LINKED_FRACTION = 0.6
_MAX_SHARED_SEQUENCE_FRACTION = 0.5  # of training frames
_MAX_INCIDENTAL_FRACTION = 0.05  # irregular frame numbers are consecutive this often by chance


def get_relative_path(record: Record, root: Path) -> Path:
    return Path(*record.path.parts[len(root.parts) :] or [record.path.name])


def deduplicate_records(records: Iterable[Record]) -> list[Record]:
    """Return one record for each frame and split. Several label files may list a frame."""
    unique: dict[tuple[Path, int | None, str | None], Record] = {}
    for record in records:
        key = record.path, record.clip_frame_index, record.split
        if key not in unique or record.label_file or not unique[key].label_file:
            unique[key] = record
    listed = {path for path, _, split in unique if split}
    return [record for record in unique.values() if record.split or record.path not in listed]


@dataclass
class _Splitter:
    """Computes each frame's split in `assignment`, (N,)."""

    source: RawDataset
    index: SceneIndex
    settings: ThermalSettings
    warnings: WarningCounter

    def __post_init__(self) -> None:
        self.records = self.index.records
        self.is_labeled = np.array([record.label_file is not None for record in self.records])
        if not self.is_labeled.any():  # held-out frames then serve to score stylizers
            self.is_labeled[:] = True
        self.assignment = np.array(
            [SPLITS.index(r.split) if r.split else _UNASSIGNED for r in self.records]
        )

    def has_labels(self, split: int) -> bool:
        return bool(self.is_labeled[self.assignment == split].any())

    def move_frames(self, origin: int, destination: int) -> None:
        self.assignment[self.assignment == origin] = destination

    def exclude_frames(self, mask: np.ndarray, event: str) -> None:
        for record in compress(self.records, mask):
            self.warnings.add(event, record.path.name)
        self.assignment[mask] = EXCLUDED

    def discard_official_split(self) -> None:
        """Return every frame to training, once, although several splits may list it."""
        frames = {}
        for index in np.argsort(self.is_labeled, kind="stable"):
            frames[self.records[index].path, self.records[index].clip_frame_index] = index
        self.assignment[:] = EXCLUDED
        self.assignment[list(frames.values())] = TRAIN

    def _get_paths(self, split: int) -> set[Path]:
        return {record.path for record in compress(self.records, self.assignment == split)}

    def normalize_official_split(self) -> None:
        """Drop splits that repeat another or have no labels, and ensure a test split."""
        if not self.has_labels(TRAIN):
            self.move_frames(_UNASSIGNED, TRAIN)
        for split, other in ((VAL, TRAIN), (TEST, TRAIN), (VAL, TEST)):
            if self._get_paths(split) == self._get_paths(other):  # data.yaml names one directory
                self.move_frames(split, EXCLUDED)
        for split in (VAL, TEST):
            if self._get_paths(split) and not self.has_labels(split):
                note = f"Its {SPLITS[split]} split has no labels, so it joins the unlabeled frames."
                self.source.notes.append(note)
                self.move_frames(split, _UNASSIGNED)
        if self.has_labels(VAL) and not self.has_labels(TEST):
            self.source.notes.append("It has no test split: its validation split serves as one.")
            self.move_frames(VAL, TEST)

    def _find_adjacent(self, is_first: np.ndarray, is_second: np.ndarray) -> np.ndarray:
        """Return the frames of `is_second` whose previous or next video frame is in `is_first`."""
        positions = self.index.build_timeline(self.assignment >= TRAIN).positions
        return is_second & self.index.is_video & (measure_distances(positions, is_first) <= 1)

    def is_interleaved(self, is_first: np.ndarray, is_second: np.ndarray) -> bool:
        """Whether two sets of frames look like a per-frame split of the same videos."""
        index = self.index
        sequences = {record.sequence for record in compress(self.records, is_second)} - {None}
        is_shared = is_first & [record.sequence in sequences for record in self.records]
        distinct_links = index.drop_copies(index.unordered_links)
        is_unordered_link = is_second & index.find_linked(is_first, distinct_links)
        evidence = [
            (self._find_adjacent(is_first, is_second), is_second, _MAX_ADJACENT_FRACTION),
            (is_unordered_link, is_second, _MAX_UNORDERED_FRACTION),
            (is_second & index.find_linked(is_first, index.links), is_second, _MAX_LINKED_FRACTION),
            (is_shared, is_first, _MAX_SHARED_SEQUENCE_FRACTION),
        ]
        return any(
            leaks.sum() >= _MIN_LEAK_COUNT and leaks.sum() > max_fraction * total.sum()
            for leaks, total, max_fraction in evidence
        )

    def assign_remaining_frames(self, is_listable: np.ndarray) -> None:
        """Put frames without a split in training, unless they belong to a held-out scene."""
        is_unlisted = (self.assignment == _UNASSIGNED) & self.is_labeled & is_listable
        self.exclude_frames(is_unlisted, "Images excluded because they are in no split")
        is_unassigned = self.assignment == _UNASSIGNED
        if not is_unassigned.any():
            return
        scenes = np.array(self.index.scenes)
        is_train = self.assignment == TRAIN
        is_held_out = self.assignment > TRAIN
        is_leak = np.isin(scenes, np.setdiff1d(scenes[is_held_out], scenes[is_train]))
        is_leak &= self.index.is_ordered | [bool(record.sequence) for record in self.records]
        # In a video that both splits share, the nearest frame with a split decides.
        positions, _, _ = self.index.build_timeline(self.assignment != EXCLUDED)
        is_leak |= (
            self.index.is_video
            & np.isin(scenes, scenes[is_held_out])
            & (measure_distances(positions, is_held_out) <= measure_distances(positions, is_train))
        )
        self.exclude_frames(
            is_unassigned & is_leak, "Frames in no split, excluded as in a held-out scene"
        )
        self.move_frames(_UNASSIGNED, TRAIN)

    def exclude_neighbors(self) -> None:
        """Leave a gap where the official split divides a video."""
        positions, gaps, is_regular = self.index.build_timeline(self.assignment >= TRAIN)
        for split in (VAL, TRAIN):
            is_member = self.assignment == split
            is_later = (self.assignment > split) & self.is_labeled
            if not is_later.any():
                continue
            adjacent_fraction = self._find_adjacent(is_member, is_later)[is_later].mean()
            is_frequent = adjacent_fraction > _MAX_INCIDENTAL_FRACTION
            is_near = measure_distances(positions, is_later) <= gaps
            is_near &= is_regular | (self.index.is_video & is_frequent)
            is_near |= self.index.find_linked(is_later, self.index.unordered_links)
            reason = "neighbors or duplicates of held-out frames"
            self.exclude_frames(
                is_member & is_near, f"Frames removed from {SPLITS[split]} as {reason}"
            )

    def apply_official_split(self, requires_training: bool) -> bool:
        """Apply the official split. Return False if `settings` or its defects prevent that."""
        settings = self.settings
        notes = self.source.notes
        if settings.split == "official" and not (self.assignment > TRAIN).any():
            raise CmstError("The thermal data has no official split. Set thermal.split to auto.")
        if settings.split == "scenes" or settings.test_sequences or self.assignment.max() < TRAIN:
            return False
        self.normalize_official_split()
        if settings.split == "auto":
            is_train = self.assignment == TRAIN
            if self.source.split_leaks or self.is_interleaved(is_train, self.assignment > TRAIN):
                notes.append(
                    "The official split puts adjacent frames in different splits, so it is not "
                    "used; thermal.split: official restores it."
                )
                return False
            if self.is_interleaved(self.assignment == VAL, self.assignment == TEST):
                notes.append("Its val and test splits share videos, so both serve as test split.")
                self.move_frames(VAL, TEST)
        if not self.has_labels(TRAIN) and requires_training:
            notes.append("It has no training split, so its frames are split again.")
            return False
        if not self.has_labels(TRAIN):
            notes.append("It has no training split, and its frames stay held out.")
        elif self.has_labels(TEST):
            leaks = ", which puts adjacent frames in different splits"
            notes.append(f"The official split is used{leaks * self.source.split_leaks}.")
        return True

    def fill_empty_splits(self) -> None:
        if self.settings.val_sequences:
            self.move_frames(VAL, TRAIN)
        empty = [split for split in (TEST, VAL) if not self.has_labels(split)]
        if not empty:
            return
        if self.settings.val_sequences and not self.settings.test_sequences:
            empty.sort()  # named sequences first, so that sampling cannot take them
        sampler = HoldoutSampler(self.index, self.assignment, self.is_labeled, self.settings)
        holdout = sampler.sample(empty)
        for index in np.flatnonzero(sampler.is_pool).tolist():
            self.records[index].sequence = holdout.groups[index]
        is_gap = sampler.is_pool & (holdout.assignment == EXCLUDED)
        self.assignment = holdout.assignment
        self.exclude_frames(is_gap, "Frames excluded as a gap between runs of frames")
        self.source.notes += holdout.notes
        if not self.has_labels(TRAIN):
            raise CmstError(
                "No labeled sequence is left to train on. Label frames of more scenes, or name "
                "fewer in thermal.*_sequences."
            )


def split_dataset(
    source: RawDataset,
    settings: ThermalSettings,
    root: Path,
    warnings: WarningCounter,
    requires_training: bool,
    index: SceneIndex | None = None,
    unsplit_records: Iterable[Record] = (),
) -> dict[str, list[Record]]:
    """Divide labeled and unlabeled records. Without an `index`, only their names are used.

    Unless `requires_training`, a dataset without training frames stays held out. `unsplit_records`
    come from a path that has no split, so the official split's lists do not apply to them.
    """
    if index is None:
        records = deduplicate_records(source.records)
        paths = [get_relative_path(record, root) for record in records]
        index = SceneIndex(records, parse_names(records, paths))
    splitter = _Splitter(source, index, settings, warnings)
    if splitter.apply_official_split(requires_training):
        unsplit = set(unsplit_records)
        splitter.assign_remaining_frames(np.array([r not in unsplit for r in index.records]))
        if settings.split == "auto":
            splitter.exclude_neighbors()
    else:
        splitter.discard_official_split()
    if splitter.has_labels(TRAIN):
        splitter.fill_empty_splits()
    elif requires_training:
        raise CmstError(
            f"Every labeled train frame of {root} is adjacent to a held-out frame. Label frames "
            "of other scenes, or set thermal.split to scenes."
        )
    return {
        name: list(compress(index.records, splitter.assignment == split))
        for split, name in enumerate(SPLITS)
    }
