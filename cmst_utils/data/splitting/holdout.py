"""Sampling validation and test splits from whole scenes, or from runs of one scene."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from cmst_utils.common.errors import CmstError, format_suggestion
from cmst_utils.data.file_index import normalize_name
from cmst_utils.data.splitting.scene_index import SceneIndex, group_indices, measure_distances
from cmst_utils.params.datasets import ThermalSettings
from cmst_utils.structures.frames import SPLITS

TRAIN, VAL, TEST = range(len(SPLITS))
EXCLUDED = -1

_RUN_COUNT = 10
_ATTEMPT_COUNT = 64
_MIN_SIZE_FRACTION = 0.6  # of a split's requested size
_MAX_GAP_FRACTION = 0.1  # of the labeled frames
_LABELS_PER_GAP = 100


@dataclass
class Holdout:
    assignment: np.ndarray  # (N,) of TRAIN, VAL, TEST or EXCLUDED
    groups: list[str]  # each frame's scene or run
    notes: list[str]


@dataclass
class HoldoutSampler:
    """Moves frames from TRAIN to empty splits. Sizes count labeled frames only."""

    index: SceneIndex
    assignment: np.ndarray
    is_labeled: np.ndarray
    settings: ThermalSettings

    def __post_init__(self) -> None:
        index = self.index
        self.is_pool = self.assignment == TRAIN
        self.timeline = index.build_timeline(self.is_pool)
        self.has_object = np.array([any(not b.ignore for b in r.boxes) for r in index.records])
        self.is_outlier = ~index.is_ordered & [not record.sequence for record in index.records]
        if self.is_outlier[self.is_pool & self.is_labeled].mean() >= 0.5:
            self.is_outlier[:] = False
        self._runs: dict[str, dict[int, str]] = {}

    def sample(self, splits: Sequence[int]) -> Holdout:
        """Return the first seeded attempt that has no defect, or else the best one."""
        rng = np.random.default_rng(self.settings.split_seed)
        attempts = []
        for _ in range(_ATTEMPT_COUNT):
            holdout = Holdout(self.assignment.copy(), list(self.index.scenes), [])
            for split in splits:
                self._fill_split(holdout, split, rng)
            self._exclude_neighbors(holdout.assignment)
            attempts.append((self._measure_defects(holdout.assignment, splits), holdout))
            attempts = [min(attempts, key=lambda attempt: attempt[0])]
            if not any(attempts[0][0]):
                break
        return attempts[0][1]

    def _get_fraction(self, split: int) -> float:
        return self.settings.test_share if split == TEST else self.settings.val_share

    def _get_sequences(self, split: int) -> list[str]:
        return self.settings.test_sequences if split == TEST else self.settings.val_sequences

    def _measure_defects(self, assignment: np.ndarray, splits: Sequence[int]) -> tuple[float, ...]:
        """Count empty splits, splits without objects, and labeled frames missing or in gaps."""
        masks = [self.is_labeled & (assignment == split) for split in (TRAIN, *splits)]
        label_count = (self.is_pool & self.is_labeled).sum()
        min_counts = (_MIN_SIZE_FRACTION * self._get_fraction(s) * label_count for s in splits)
        shortfall = sum(
            max(0, math.floor(min_count) - mask.sum())
            for min_count, mask in zip(min_counts, masks[1:], strict=True)
        )
        loss = label_count - sum(mask.sum() for mask in masks)
        return (
            sum(not mask.any() for mask in masks),
            sum(not self.has_object[mask].any() for mask in masks) * bool(self.has_object.any()),
            shortfall + max(0, loss - _MAX_GAP_FRACTION * label_count),
        )

    def _fill_split(self, holdout: Holdout, split: int, rng: np.random.Generator) -> None:
        pool = np.flatnonzero(holdout.assignment == TRAIN).tolist()
        if requested := self._get_sequences(split):
            selected = _resolve_sequences({holdout.groups[index] for index in pool}, requested)
            method = f"as thermal.{SPLITS[split]}_sequences names them"
        else:
            selected = self._sample_groups(holdout.groups, pool, self._get_fraction(split), rng)
            method = f"sampled with seed {self.settings.split_seed}: not an official split"
        members = [index for index in pool if holdout.groups[index] in selected]
        holdout.assignment[members] = split
        is_partitioned = any(holdout.groups[index] != self.index.scenes[index] for index in members)
        unit = "run(s) of consecutive or similar frames" if is_partitioned else "whole scene(s)"
        holdout.notes.append(f"The {SPLITS[split]} split is {len(selected)} {unit}, {method}.")

    def _sample_groups(
        self, groups: list[str], pool: list[int], fraction: float, rng: np.random.Generator
    ) -> set[str]:
        """Select groups with about `fraction` of the labeled pool: one or more, never all."""
        labeled = [index for index in pool if self.is_labeled[index] and not self.is_outlier[index]]
        if len(labeled) < 2:
            raise CmstError(
                "The thermal data has too few frames with labels for separate training, "
                "validation and test splits. Label more frames, or check thermal.path."
            )
        target = fraction * len(labeled)
        sizes = Counter(groups[index] for index in labeled)
        with_objects = {groups[index] for index in labeled if self.has_object[index]} or set(sizes)
        small = {name for name in sizes if sizes[name] < 2 * target}
        large = sizes.keys() - small
        can_fill = sum(sizes[name] for name in small) >= _MIN_SIZE_FRACTION * target
        if not (can_fill and with_objects.intersection(small)):
            if len(with_objects.intersection(large)) > 1:
                candidates = sorted(with_objects.intersection(large))
                shuffled = [candidates[index] for index in rng.permutation(len(candidates))]
                return {min(shuffled, key=sizes.__getitem__)}
            for scene in large.intersection(self.index.scenes):
                for index, run in self._partition_scene(scene).items():
                    groups[index] = run
            sizes = Counter(groups[index] for index in labeled)
        names = sorted(sizes)
        shuffled = [names[index] for index in rng.permutation(len(names))]
        selected: set[str] = set()
        for name in shuffled:
            if sizes[name] < 2 * target and len(selected) < len(sizes) - 2:
                selected.add(name)
                target -= sizes[name]
        return selected or {min(shuffled, key=sizes.__getitem__)}

    def _partition_scene(self, scene: str) -> dict[int, str]:
        """Return each frame's run name. Runs contain equal numbers of labeled frames."""
        if scene not in self._runs:
            pool = np.flatnonzero(self.is_pool).tolist()
            members = self.index.sort_frames(i for i in pool if self.index.scenes[i] == scene)
            is_ordered = self.index.is_ordered[members].mean() >= 0.5
            partition = self._partition_by_order if is_ordered else self._partition_by_content
            self._runs[scene] = {
                index: f"{scene} run {number}".removeprefix(". ")
                for index, number in zip(members, partition(members), strict=True)
            }
        return self._runs[scene]

    def _partition_by_order(self, members: list[int]) -> list[int]:
        """An unlabeled frame joins the nearest labeled frame's run, or run 0 if that is far."""
        labeled = np.flatnonzero(self.is_labeled[members])
        offsets = np.arange(len(members))
        nearest = np.searchsorted((labeled[:-1] + labeled[1:]) / 2, offsets)
        runs = nearest // math.ceil(len(labeled) / _RUN_COUNT) + 1
        is_outside = (offsets < labeled[0]) | (offsets > labeled[-1])
        is_far = np.abs(labeled[nearest] - offsets) > len(members) / _RUN_COUNT / 2
        return np.where(is_outside & is_far, 0, runs).tolist()

    def _partition_by_content(self, members: list[int]) -> list[int]:
        """Single-linkage clusters, each limited to about a run's labeled frames."""
        clusters = DisjointSet(members)
        label_counts = {index: int(self.is_labeled[index]) for index in members}
        max_label_count = math.ceil(sum(label_counts.values()) / _RUN_COUNT)
        for first, second in self.index.similar_pairs.tolist():
            if first in clusters and second in clusters and not clusters.connected(first, second):
                label_count = label_counts[clusters[first]] + label_counts[clusters[second]]
                size = clusters.subset_size(first) + clusters.subset_size(second)
                if label_count <= max_label_count and size <= 2 * len(members) / _RUN_COUNT:
                    clusters.merge(first, second)
                    label_counts[clusters[first]] = label_count
        subsets = group_indices(members, clusters.__getitem__)
        numbers = {index: number for number, subset in enumerate(subsets, 1) for index in subset}
        return [numbers[index] for index in members]

    def _exclude_neighbors(self, assignment: np.ndarray) -> None:
        """Exclude the neighbors of a later split. Few labeled frames get a narrower gap."""
        positions, gaps, _ = self.timeline
        is_labeled = self.is_pool & self.is_labeled
        label_ranks = np.searchsorted(np.unique(positions[is_labeled]), positions).astype(float)
        label_gap = max(1, is_labeled.sum() // _LABELS_PER_GAP)
        for split in (VAL, TRAIN):
            is_later = self.is_pool & (assignment > split)
            is_near = measure_distances(positions, is_later & is_labeled) <= gaps
            is_near &= ~is_labeled | (
                measure_distances(label_ranks, is_later & is_labeled) <= label_gap
            )
            is_near |= ~is_labeled & (measure_distances(positions, is_later) <= gaps)
            is_near |= self.index.find_linked(is_later & is_labeled, self.index.unordered_links)
            assignment[self.is_pool & (assignment == split) & is_near] = EXCLUDED


def _resolve_sequences(scenes: set[str], requested: Sequence[str]) -> set[str]:
    scene_names = {normalize_name(scene): scene for scene in scenes}
    for name in requested:
        if normalize_name(name) not in scene_names:
            suggestion = format_suggestion(name, sorted(scenes)[:40])
            raise CmstError(f"The thermal data has no sequence '{name}'. {suggestion}")
    return {scene_names[normalize_name(name)] for name in requested}
