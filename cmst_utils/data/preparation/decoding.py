"""Decoding a dataset's thermal frames, and encoding their prepared 8-bit form."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cmst_utils.common.errors import CmstError
from cmst_utils.common.files import compute_digest, read_json, write_json
from cmst_utils.data.pixels.defects import fill_gaps, find_scene_rows, replace_telemetry
from cmst_utils.data.pixels.io import EncodedImage, ImageMetadata, encode_image
from cmst_utils.data.pixels.stretch import (
    IntensityMapping,
    IntensityRange,
    PerFrameRange,
    fit_intensity_range,
)
from cmst_utils.data.preparation.validation import track_progress
from cmst_utils.data.readers.arf import read_frame
from cmst_utils.data.records import Record, WarningCounter
from cmst_utils.data.splitting.duplicates import create_thumbnail
from cmst_utils.data.thermal import SWAPPED_NOTE, apply_polarity, decode_thermal, find_contrast_loss
from cmst_utils.params.datasets import ThermalSettings

_MAX_FIT_FRAMES = 500
_STORED_RANGE_FILE = "stored_range.json"
_SUFFIXES = {"JPEG": ".jpg", "PNG": ".png"}
_CONTRAST_NOTES = {
    "constant": "Frames that the fixed range makes constant",
    "saturated": "Frames that the fixed range saturates almost entirely",
}
_TELEMETRY_NOTE = "Frames with telemetry rows, which the range and the duplicate check ignore"
_RADIOMETRIC_NOTE = (
    "Radiometric JPEGs, of which only the image is used (export each raw frame as a TIFF from "
    "the camera's software, with `exiftool -b -RawThermalImage` for FLIR, or DJI's Thermal SDK)"
)


def _load_stored_range(output_directory: Path) -> IntensityRange | None:
    """Return the fixed range of a run that was prepared before `intensity_range` existed.

    The result is saved, because `train.json` will also show any range that is set later.
    """
    path = output_directory / _STORED_RANGE_FILE
    for source in (path, output_directory / "train.json"):
        with suppress(CmstError, LookupError, TypeError):  # missing or corrupt
            stored = read_json(source)["info"]["stretch"]
            break
    else:
        stored = None
    write_json(path, {"info": {"stretch": stored}})
    return IntensityRange(**stored) if stored and "low" in stored else None


@dataclass(frozen=True, slots=True)
class FrameSummary:
    """The properties of a decoded frame that splitting and writing need."""

    metadata: ImageMetadata
    dtype: np.dtype
    digest: str
    thumbnail: np.ndarray


@dataclass
class FrameDecoder:
    """Decodes one dataset's thermal frames, and maps them to 8 bits."""

    settings: ThermalSettings
    warnings: WarningCounter
    notes: list[str]
    stretch: IntensityMapping | None = None
    _summaries: dict[Record, FrameSummary] = field(default_factory=dict)
    _constant_records: set[Record] = field(default_factory=set)

    def inspect_frames(self, records: Sequence[Record]) -> dict[Record, FrameSummary]:
        """Decode each frame once, and summarize it."""
        for record in track_progress(records, "Checking thermal frames"):
            self._summaries[record] = self._summarize_frame(record)
        return self._summaries

    def read_values(self, record: Record) -> np.ndarray:
        """Return the frame's single channel, (H, W), at the file's bit depth, without telemetry."""
        return replace_telemetry(self._decode_frame(record)[0])

    def select_stretch(self, training: Sequence[Record], output_directory: Path) -> None:
        """Set `stretch`. `output_directory` may contain the splits of an earlier preparation."""
        has_raw_frames = any(summary.dtype != np.uint8 for summary in self._summaries.values())
        if not has_raw_frames and not self.settings.window:
            return
        stored_range = _load_stored_range(output_directory)
        if SWAPPED_NOTE in self.warnings.examples:
            stored_range = None  # it was fitted on the wrong byte order
        if window := self.settings.window:
            self.stretch = IntensityRange(*window)
            if window[1] <= 255:
                self.stretch = IntensityRange(*window, "raw" if has_raw_frames else "8_bit")
            self.notes.append(f"The window is {self.stretch}, as set.")
        elif self.settings.intensity_range == "dataset":
            self.stretch = self._fit_stretch(training)
            note = f"Raw values {self.stretch} become 0 to 255, fitted on training frames."
            self.notes.append(note)
        elif stored_range and not self.settings.intensity_range:
            self.stretch = stored_range
            self.notes.append(
                f"Raw values {self.stretch} become 0 to 255, the range stored in this run. Set "
                "thermal.intensity_range to per_frame to keep each frame's contrast."
            )
        else:
            self.stretch = PerFrameRange()
            self.notes.append("The intensity range of each raw frame becomes 0 to 255.")

    def check_encoded_frames(self, split: str, records: Sequence[Record]) -> None:
        constant_records = [record for record in records if record in self._constant_records]
        if len(constant_records) > len(records) / 2:
            raise CmstError(
                f"Most {split} frames, such as {constant_records[0].path.name}, lie entirely "
                f"outside the raw range {self.stretch}, or within one 8-bit step of it. Set any "
                "thermal.window in the frames' unit, or set thermal.intensity_range to per_frame."
            )

    def _decode_frame(self, record: Record) -> tuple[np.ndarray, EncodedImage | None, list[str]]:
        """Return the single channel at the file's bit depth, the file, and conversion notes."""
        if record.clip_frame_index is not None:
            return read_frame(record.path, record.clip_frame_index), None, []
        image = EncodedImage(record.path)
        values, events = decode_thermal(image, self.settings)
        return values, image, events

    def _summarize_frame(self, record: Record) -> FrameSummary:
        values, image, events = self._decode_frame(record)
        if image and image.metadata.has_more_pages:
            events.append("TIFFs of several pages, of which the first is used")
        if image and image.is_radiometric_jpeg:
            events.append(_RADIOMETRIC_NOTE)
        scene = values[find_scene_rows(values)]
        if len(scene) < len(values):
            events.append(_TELEMETRY_NOTE)
        for event in events:
            self.warnings.add(event, record.path.name)
        height, width = values.shape
        metadata = image.metadata if image else ImageMetadata(width, height, "ARF", "deep")
        # Equal counts give one digest in every raw file format and sample type.
        content = scene if scene.dtype == np.uint8 else fill_gaps(scene)
        digest = compute_digest(content.tobytes())
        return FrameSummary(metadata, values.dtype, digest, create_thumbnail(values))

    def _fit_stretch(self, training: Sequence[Record]) -> IntensityRange:
        raw_records = [r for r in training if self._summaries[r].dtype != np.uint8]
        if not raw_records:
            raise CmstError(
                "thermal.intensity_range is dataset, and no training frame is 16-bit or float. "
                "Set it to per_frame, or set thermal.window to the raw [low, high] instead."
            )
        sample = raw_records[:: 1 + len(raw_records) // _MAX_FIT_FRAMES]
        return fit_intensity_range(self._decode_frame(record)[0] for record in sample)

    def _apply_fixed_range(
        self, record: Record, values: np.ndarray, stretch: IntensityRange
    ) -> np.ndarray:
        if values.dtype == np.uint8 and stretch.get_depth() != "8_bit":
            raise CmstError(
                f"{record.path} is 8-bit, and the fixed range ({stretch}) is for 16-bit or float "
                "frames. Unset thermal.window, and set thermal.intensity_range to per_frame."
            )
        if loss := find_contrast_loss(values, stretch, self.settings):
            self.warnings.add(_CONTRAST_NOTES[loss], record.path.name)
        if loss == "constant":
            self._constant_records.add(record)
        return stretch.apply(values)

    def encode_frame(self, record: Record) -> tuple[bytes, str]:
        """Return the prepared file's bytes and suffix. A file that needs no change is copied."""
        metadata = self._summaries[record].metadata
        is_gray_file = (metadata.mode, metadata.orientation) == (
            "L",
            1,
        ) and metadata.format in _SUFFIXES
        is_unchanged = is_gray_file and self.settings.polarity == "white_hot"
        if is_unchanged and not isinstance(self.stretch, IntensityRange):
            return record.path.read_bytes(), _SUFFIXES[metadata.format]
        values = self._decode_frame(record)[0]
        if isinstance(self.stretch, IntensityRange):
            pixels = self._apply_fixed_range(record, values, self.stretch)
        else:
            pixels = PerFrameRange().apply(values)
        return encode_image(apply_polarity(pixels, self.settings), ".png"), ".png"
