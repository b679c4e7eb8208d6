"""Grouping frames into scenes and ordering them in time, from names and content."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cmst_utils.data.records import Record
from cmst_utils.data.splitting.frame_names import FrameName, get_natural_key
from cmst_utils.data.splitting.similarity import (
    compute_descriptors,
    correlate_pairs,
    find_similar_pairs,
    rank_pair_similarity,
)

MAX_GAP = 5  # frames excluded beside a held-out frame
_FRAMES_PER_GAP = 100
_SERIES_SPACING = 100  # positions between two series
_MIN_Z_SCORE = 3.5
_MIN_VIDEO_RANK = 0.6
_MIN_PAIR_COUNT = 10  # a template with fewer pairs inherits the dataset's result
_MAX_COLLISION_RATIO = 1.2
_MIN_LINKED_FRACTION = 0.15
_MIN_FIXED_VIEW_LINKED_FRACTION = 0.9
_MIN_COPY_SIMILARITY = 0.95


def group_indices(indices: Iterable[int], key: Callable[[int], Hashable]) -> list[list[int]]:
    groups = defaultdict(list)
    for index in indices:
        groups[key(index)].append(index)
    return list(groups.values())


def _is_above_chance(ranks: np.ndarray) -> bool:
    """Test the mean of ranks that are uniform in [0, 1] for unrelated frames."""
    if not len(ranks):
        return False
    z_score = (ranks.mean() - 0.5) * math.sqrt(12 * len(ranks))
    return bool(z_score > _MIN_Z_SCORE and ranks.mean() > _MIN_VIDEO_RANK)


def measure_distances(positions: np.ndarray, is_target: np.ndarray) -> np.ndarray:
    """Return each position's distance to the nearest target position, or infinity."""
    targets = np.concatenate([[-np.inf], np.sort(positions[is_target]), [np.inf]])
    after = np.searchsorted(targets, positions)
    return np.minimum(targets[after] - positions, positions - targets[after - 1])


class Timeline(NamedTuple):
    """Frames on one axis, on which adjacent frames are 1 apart. All arrays are (N,)."""

    positions: np.ndarray
    gaps: np.ndarray  # the distance within which frames count as neighbors
    is_regular: np.ndarray  # part of a video that is sampled at a constant rate


class SceneIndex:
    """Frames are identified by their index in `records`. Without `rank_images`, names decide."""

    def __init__(
        self,
        records: Sequence[Record],
        names: Sequence[FrameName],
        rank_images: np.ndarray | None = None,
    ) -> None:
        self.records = records
        self.names = names
        self.rank_images = rank_images
        self.descriptors = None if rank_images is None else compute_descriptors(rank_images)
        self.scenes = self._name_scenes()
        numbered = [index for index, name in enumerate(names) if name.number is not None]
        numbered.sort(key=lambda index: names[index].number or 0)
        self.series = [
            series
            for indices in group_indices(numbered, lambda index: names[index].prefix)
            for series in self._separate_series(indices)
        ]
        self.is_video = self._detect_videos()
        self.is_ordered = np.array([name.number is not None for name in names], bool)
        self._detect_shuffled_numbers()

    def _name_scenes(self) -> list[str]:
        """Return each frame's sequence, or else its directory and prefix."""
        directories: dict[tuple[str, str], str] = {}
        scenes = []
        for record, name in zip(self.records, self.names, strict=True):
            directory = directories.setdefault((name.location, name.prefix), name.directory)
            scenes.append(record.sequence or f"{directory}/{name.prefix}".strip("/_- ") or ".")
        return scenes

    def _rank_pairs(self, pairs: Sequence[tuple[int, int]]) -> np.ndarray:
        if self.descriptors is None or not pairs:
            return np.full(len(pairs), 0.5)
        return rank_pair_similarity(self.descriptors, np.array(pairs))

    def _has_collisions(self, indices: list[int], key: Callable[[int], Hashable]) -> bool:
        """Whether frame numbers restart for each value of `key`."""
        number_count = len({self.names[index].number for index in indices})
        pair_count = len({(self.names[index].number, key(index)) for index in indices})
        return pair_count > _MAX_COLLISION_RATIO * number_count

    def _separate_series(self, indices: list[int]) -> list[list[int]]:
        """Divide frames of one prefix, sorted by number, where they come from several videos."""
        scenes = group_indices(indices, self.scenes.__getitem__)
        switches = [(a, b) for a, b in pairwise(indices) if self.scenes[a] != self.scenes[b]]
        groups = [indices]
        if self._has_collisions(indices, self.scenes.__getitem__):
            groups = scenes
        elif len(switches) > 2 * len(scenes):
            if _is_above_chance(self._rank_pairs(switches)):  # one video in several directories
                for index in indices:
                    self.scenes[index] = self.scenes[indices[0]]
            else:
                groups = scenes

        def get_split(index: int) -> str | None:
            return self.records[index].split

        series = []
        for group in groups:
            restarts = self._has_collisions(group, get_split)
            series += group_indices(group, get_split) if restarts else [group]
        return series

    def _detect_videos(self) -> np.ndarray:
        """Whether consecutive numbers in each frame's template are more alike than chance."""
        pairs = [
            (first, second)
            for series in self.series
            for first, second in pairwise(series)
            if self.names[first].number != self.names[second].number
        ]
        ranks = self._rank_pairs(pairs)
        is_mostly_video = _is_above_chance(ranks)
        is_video_template = {}
        for rows in group_indices(range(len(pairs)), lambda i: self.names[pairs[i][0]].template):
            template = self.names[pairs[rows[0]][0]].template
            inherits = len(rows) < _MIN_PAIR_COUNT and is_mostly_video
            is_video_template[template] = inherits or _is_above_chance(ranks[rows])
        return np.array([is_video_template.get(name.template, False) for name in self.names], bool)

    def _detect_shuffled_numbers(self) -> None:
        """Mark video frames as unordered if their numbers are uncorrelated with content."""
        is_candidate = self.is_ordered & ~self.is_video
        candidates = np.flatnonzero(is_candidate)
        if len(candidates) and (
            np.isin(candidates, self.drop_copies(self.links)).mean() > _MIN_LINKED_FRACTION
            or np.isin(candidates, self.links).mean() > _MIN_FIXED_VIEW_LINKED_FRACTION
        ):
            self.is_ordered &= ~is_candidate

    @cached_property
    def _pairs_and_link_flags(self) -> tuple[np.ndarray, np.ndarray]:
        if self.rank_images is None or self.descriptors is None:
            return np.zeros((0, 2), np.int64), np.zeros(0, bool)
        return find_similar_pairs(self.rank_images, self.descriptors)

    @property
    def similar_pairs(self) -> np.ndarray:
        """Index pairs (P, 2) of each frame and its nearest frames, most similar first."""
        return self._pairs_and_link_flags[0]

    @property
    def links(self) -> np.ndarray:
        """The `similar_pairs` that look like adjacent frames of a video."""
        return self._pairs_and_link_flags[0][self._pairs_and_link_flags[1]]

    @cached_property
    def unordered_links(self) -> np.ndarray:
        """The `links` between frames whose distance in time is unknown from their names."""
        templates = np.unique([name.template for name in self.names], return_inverse=True)[1]
        first, second = self.links.T
        is_named = self.is_ordered[first] & self.is_ordered[second]
        return self.links[~is_named | (templates[first] != templates[second])]

    def drop_copies(self, links: np.ndarray) -> np.ndarray:
        """Return the `links` between different views: no copies or fixed-camera frames."""
        if self.rank_images is None:
            return links
        return links[correlate_pairs(self.rank_images, links) < _MIN_COPY_SIMILARITY]

    def find_linked(self, is_target: np.ndarray, links: np.ndarray) -> np.ndarray:
        """Whether `links` join each frame to a target frame."""
        is_linked = np.zeros(len(self.records), bool)
        for first, second in (links.T, links.T[::-1]):
            is_linked[first[is_target[second]]] = True
        return is_linked

    def sort_frames(self, indices: Iterable[int]) -> list[int]:
        def get_key(index: int) -> tuple[list[str], int, list[str]]:
            name = self.names[index]
            return get_natural_key(name.prefix), name.number or 0, get_natural_key(name.stem)

        return sorted(indices, key=get_key)

    def build_timeline(self, is_included: np.ndarray) -> Timeline:
        """Position the included frames. Other frames, and unordered ones, have no neighbors."""
        frame_count = len(self.records)
        positions = -_SERIES_SPACING * (1.0 + np.arange(frame_count))
        timeline = Timeline(positions, np.zeros(frame_count), np.zeros(frame_count, bool))
        segments = []
        for series in self.series:
            members = [index for index in series if is_included[index] and self.is_ordered[index]]
            is_video = self.is_video[series[0]]
            segments += [members] if is_video else group_indices(members, self.scenes.__getitem__)
        offset = 0.0
        for group in group_indices(
            (index for index, members in enumerate(segments) if members),
            lambda index: self.names[segments[index][0]].template,
        ):
            steps = [self._get_steps(segments[index]) for index in group]
            sampling_step = _estimate_sampling_step(np.concatenate(steps))
            for index, differences in zip(group, steps, strict=True):
                members = segments[index]
                gap = min(MAX_GAP, len(members) // _FRAMES_PER_GAP)
                increments = np.sign(differences)
                if self.is_video[members[0]]:
                    gap = max(gap, 1)
                    multiples = np.round(differences / (sampling_step or 1))
                    increments = np.clip(multiples, increments, _SERIES_SPACING)
                    timeline.is_regular[members] = sampling_step is not None
                positions[members] = offset + np.concatenate([[0], np.cumsum(increments)])
                timeline.gaps[members] = gap
                offset = positions[members[-1]] + _SERIES_SPACING
        return timeline

    def _get_steps(self, members: list[int]) -> np.ndarray:
        numbers = [self.names[index].number or 0 for index in members]
        return np.array([second - first for first, second in pairwise(numbers)], np.float64)


def _estimate_sampling_step(differences: np.ndarray) -> float | None:
    """Return the typical difference between consecutive frame numbers, or None if there is none."""
    differences = differences[differences > 0]
    if not len(differences):
        return None
    step = float(np.quantile(differences, 0.25, method="lower"))
    return step if np.mean(differences < 1.5 * step) >= 0.5 else None
