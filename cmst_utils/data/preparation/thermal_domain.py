"""Converting a thermal dataset's records to prepared splits."""

import math
import os
import re
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from cmst_utils.common.errors import CmstError
from cmst_utils.common.files import atomic_path, compute_digest, compute_file_digest, write_text
from cmst_utils.data.classes import ClassMap
from cmst_utils.data.preparation import validation
from cmst_utils.data.preparation.boxes import check_box_validity, normalize_boxes
from cmst_utils.data.preparation.decoding import FrameDecoder
from cmst_utils.data.preparation.merging import merge_copies
from cmst_utils.data.records import RawDataset, Record, WarningCounter, get_roboflow_source_stem
from cmst_utils.data.splitting.duplicates import find_near_duplicates
from cmst_utils.data.splitting.frame_names import FLIR_NAME, get_record_sort_key, parse_names
from cmst_utils.data.splitting.scene_index import SceneIndex
from cmst_utils.data.splitting.signatures import HELD_OUT, TRAINING, write_signatures
from cmst_utils.data.splitting.similarity import compute_rank_images
from cmst_utils.data.splitting.splits import deduplicate_records, get_relative_path, split_dataset
from cmst_utils.data.writers.coco import Entry, convert_record, serialize_frames, write_chunks
from cmst_utils.params.datasets import ThermalSettings
from cmst_utils.structures.frames import SPLITS, UNLABELED

_ASPECT_RATIO_TOLERANCE = 0.02
_PREPARED_NAME = re.compile(r".*-[0-9a-f]{16}\.(png|jpg)")


class ThermalDomain:
    """Reads and checks thermal datasets. All frames are training frames until `split_frames`."""

    def __init__(
        self,
        sources: Sequence[RawDataset],
        settings: ThermalSettings,
        roots: Sequence[Path],
    ) -> None:
        self.settings = settings
        self.roots = roots
        self._common_root = Path(os.path.commonpath(roots))
        self.warnings = WarningCounter()
        self.source = RawDataset(
            [],
            has_labels=any(source.has_labels for source in sources),
            split_leaks=any(source.split_leaks for source in sources),
            notes=[note for source in sources for note in source.notes],
            format=next((source for source in sources if source.has_labels), sources[0]).format,
        )
        self._path_indices = {
            record: index
            for index, source in enumerate(sources)
            for record in self._list_records(source)
        }
        self.source_records = [record for source in sources for record in source.records]
        self.decoder = FrameDecoder(settings, self.warnings, self.source.notes)
        self._summaries = self.decoder.inspect_frames(list(self._path_indices))
        self._normalize_boxes()
        copies = merge_copies(self._path_indices, self._summaries, self.decoder, self.warnings)
        self.source.records = list(copies)
        self._rank_images = compute_rank_images(self._summaries[r].thumbnail for r in copies)
        has_split = [any(record.split for record in source.records) for source in sources]
        self._copies = copies
        self._unsplit_records = [r for r in copies if not has_split[self._path_indices[r]]]
        labeled = [record for record in copies if record.label_file]
        unlabeled = [record for record in copies if not record.label_file]
        self.splits = {"train": labeled, "val": [], "test": [], UNLABELED: unlabeled}

    def propose_split(self) -> list[list[Record]]:
        """Return labeled training and held-out records, or nothing if they cannot be separated."""
        domain = copy(self)
        domain.warnings = WarningCounter()
        domain.source = replace(self.source, notes=[])
        try:
            domain.split_frames(requires_training=True)
        except CmstError:
            return []
        return [domain.splits["train"], domain.splits["val"] + domain.splits["test"]]

    def split_frames(self, requires_training: bool) -> None:
        self.splits = split_dataset(
            self.source,
            self.settings,
            self.roots[0],
            self.warnings,
            requires_training,
            self._index_scenes(self._copies),
            self._unsplit_records,
        )
        self._drop_unlabeled_held_out_frames()
        self._remove_leaked_frames("train", self.splits["val"] + self.splits["test"])
        self._remove_leaked_frames("val", self.splits["test"])
        self._separate_unlabeled_frames()

    @property
    def records(self) -> list[Record]:
        """The frames of the three splits."""
        return [record for split in SPLITS for record in self.splits[split]]

    @property
    def notes(self) -> list[str]:
        return self.source.notes + self.warnings.format_notes()

    @property
    def _fit_records(self) -> list[Record]:
        return self.splits["train"] + self.splits[UNLABELED]

    def compute_held_out_digests(self) -> set[str]:
        """Hash the files of the frames excluded from training, including paired images."""
        image_records = (
            record for record in self.source.records if record.clip_frame_index is None
        )
        paths = set(validation.iterate_files(image_records))
        paths.difference_update(validation.iterate_files(self._fit_records))
        return set(map(compute_file_digest, paths))

    def _is_eligible(self, record: Record) -> bool:
        """Whether a split may contain the frame: it is labeled, or no frame is."""
        return record.label_file is not None or not self.source.has_labels

    def _list_records(self, source: RawDataset) -> list[Record]:
        source.records = validation.filter_existing(source.records, self.settings, self.warnings)
        records = deduplicate_records(sorted(source.records, key=get_record_sort_key))
        if not records:
            raise CmstError("None of the images that the thermal dataset lists exists.")
        validation.apply_missing_labels(source, records, self.settings, self.warnings)
        for record in records:
            if not record.sequence and (match := FLIR_NAME.search(record.path.name)):
                record.sequence = match[1]
        return records

    def _normalize_boxes(self) -> None:
        records = [record for record in self._path_indices if record.label_file]
        records.sort(key=lambda record: SPLITS.index(record.split or "train"))
        images = [self._summaries[record].metadata for record in records]
        normalize_boxes(records, images, self.settings.boxes_drawn_on, self.warnings)
        check_box_validity(records, self.warnings)

    def _index_scenes(self, copies: dict[Record, Record]) -> SceneIndex:
        originals = list(copies.values())
        paths = [get_relative_path(r, self.roots[self._path_indices[r]]) for r in originals]
        return SceneIndex(list(copies), parse_names(originals, paths), self._rank_images)

    def _drop_unlabeled_held_out_frames(self) -> None:
        for split in ("val", "test"):
            for record in self.splits[split]:
                if not self._is_eligible(record):
                    event = "Unlabeled frames excluded as part of a held-out scene"
                    self.warnings.add(event, record.path.name)
            self.splits[split] = list(filter(self._is_eligible, self.splits[split]))

    def _separate_unlabeled_frames(self) -> None:
        training = self.splits["train"]
        self.splits["train"] = list(filter(self._is_eligible, training))
        self.splits[UNLABELED] = [record for record in training if not self._is_eligible(record)]
        label_count = sum(map(self._is_eligible, self.source.records))
        if unlabeled_count := len(self.source.records) - label_count:
            sizes = ", ".join(f"{len(self.splits[split]):,} {split}" for split in SPLITS)
            self.source.notes.append(
                f"{label_count:,} frames are labeled ({sizes}, "
                f"{label_count - len(self.records):,} excluded) and {unlabeled_count:,} are "
                f"unlabeled. Fits use {len(self.splits[UNLABELED]):,} of the unlabeled frames, "
                "and none is scored or trained on as background."
            )

    def _remove_leaked_frames(self, split: str, held_out: list[Record]) -> None:
        """Remove the frames of `split` that duplicate `held_out` or share a sequence with it."""
        records = self.splits[split]
        digests = {self._summaries[record].digest for record in held_out}
        others = [] if self.settings.split == "official" else held_out
        sequences = {record.sequence for record in others if record.sequence}
        originals = set(map(get_roboflow_source_stem, others)) - {None}
        near_flags = find_near_duplicates(
            records, others, lambda r: self._summaries[r].thumbnail, self.decoder.read_values
        )
        self.splits[split] = []
        for record, is_near in zip(records, near_flags, strict=True):
            if self._summaries[record].digest in digests:
                reason = "duplicates of held-out frames"
            elif is_near or get_roboflow_source_stem(record) in originals:
                reason = "near-duplicates of held-out frames"
            elif record.sequence in sequences:
                reason = "part of a held-out sequence"
            else:
                self.splits[split].append(record)
                continue
            self.warnings.add(f"Frames removed from {split} as {reason}", record.path.name)
        if records and not any(map(self._is_eligible, self.splits[split])):
            raise CmstError(
                f"Every {split} frame of {', '.join(map(str, self.roots))} duplicates a held-out "
                "frame or shares its sequence. Add other scenes, set thermal.split to scenes to "
                "split the frames again, or to official to remove exact duplicates only."
            )

    def _get_source_name(self, record: Record) -> str:
        """Return the path relative to the dataset, or to the datasets' common parent."""
        root = self._common_root
        is_inside = record.path.is_relative_to(root)
        name = (record.path.relative_to(root) if is_inside else record.path).as_posix()
        return name if record.clip_frame_index is None else f"{name}#{record.clip_frame_index + 1}"

    def _write_image(
        self, record: Record, split: str, directory: Path, class_map: ClassMap
    ) -> Entry:
        data, suffix = self.decoder.encode_frame(record)
        digest = compute_digest(data)
        metadata = self._summaries[record].metadata
        stem = re.sub(r"[^A-Za-z0-9_-]", "_", record.path.stem)[:80]
        path = directory / split / f"{stem}-{digest}{suffix}"
        if not path.is_file() or path.read_bytes() != data:
            with atomic_path(path) as partial:
                partial.write_bytes(data)
        row: dict[str, Any] = {
            "file_name": f"{split}/{path.name}",
            "width": metadata.width,
            "height": metadata.height,
            "digest": digest,
            "source_file": self._get_source_name(record),
        }
        if record.sequence:
            row["sequence"] = record.sequence
        if record.mask:
            row["mask_file"] = str(record.mask)
            row["mask_digest"] = compute_digest(validation.open_valid_image(record.mask).data)
        if record.visible:
            color_image = validation.open_valid_image(record.visible)
            ratios = [size.width / size.height for size in (metadata, color_image.metadata)]
            if math.isclose(*ratios, rel_tol=_ASPECT_RATIO_TOLERANCE):
                row["visible_file"] = str(record.visible)
                row["visible_digest"] = compute_digest(color_image.data)
            else:
                event = "Color images not paired because their aspect ratio differs"
                self.warnings.add(event, record.visible.name)
        return convert_record(record, row, directory, class_map)

    def write(self, directory: Path, class_map: ClassMap) -> None:
        """Write each split's images, JSON and list of frames, and remove stale images."""
        self.decoder.select_stretch(self._fit_records, directory)
        for split, records in self.splits.items():
            progress = validation.track_progress(records, f"Writing {split} frames")
            entries = [self._write_image(r, split, directory, class_map) for r in progress]
            self.decoder.check_encoded_frames(split, records)
            chunks = serialize_frames(entries, class_map.classes, stretch=self.decoder.stretch)
            write_chunks(directory / f"{split}.json", chunks)
            names = "".join(f"{entry.row['source_file']}\n" for entry in entries)
            write_text(directory / f"{split}.txt", names.encode(errors="backslashreplace").decode())
            current_paths = {entry.frame.image.path for entry in entries}
            for path in set((directory / split).glob("*")) - current_paths:
                if _PREPARED_NAME.fullmatch(path.name):
                    path.unlink()
        self._write_signatures(directory)

    def _write_signatures(self, directory: Path) -> None:
        groups = {name: self.splits[name] for name in (*TRAINING, "test")}
        fit_records = set(self._fit_records)
        groups[HELD_OUT] = [record for record in self.source.records if record not in fit_records]
        indices = {record: index for index, record in enumerate(self.source.records)}
        signatures = {
            name: (
                [self._summaries[record].digest for record in records],
                self._rank_images[[indices[record] for record in records]],
            )
            for name, records in groups.items()
        }
        write_signatures(directory, signatures)
