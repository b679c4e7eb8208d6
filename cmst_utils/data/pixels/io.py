"""Image decoding and encoding."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from cmst_utils.common.errors import CmstError
from cmst_utils.common.files import atomic_path
from cmst_utils.data.file_index import VIDEO_SUFFIXES, FileIndex
from cmst_utils.data.pixels.orientation import orient_pixels, orient_size
from cmst_utils.data.pixels.pgm import PGM_SIGNATURES, decode_pgm, parse_pgm_header
from cmst_utils.data.pixels.stretch import scale_to_uint8

MAX_PIXELS = 128_000_000
MAX_IMAGE_BYTES = 2**30
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM")
_PNG_DEPTH_OFFSET = 24
_JPEG_END = b"\xff\xd9"


def find_images(directory: Path) -> list[Path]:
    """List the images under `directory` in sorted order, excluding hidden and system files."""
    return sorted(FileIndex(directory).images)


def check_image_size(width: int, height: int, path: Path) -> None:
    if min(width, height) < 1 or width * height > MAX_PIXELS:
        raise CmstError(
            f"{path} is {width}x{height}, but an image must have 1 to {MAX_PIXELS:,} pixels. "
            "Resize or remove the file."
        )


@contextmanager
def _wrap_decoder_errors(path: Path) -> Iterator[None]:
    """Convert any exception from a decoder to a CmstError that names `path`."""
    try:
        yield
    except CmstError:
        raise
    except Exception as error:
        is_unidentified = isinstance(error, Image.UnidentifiedImageError | ImportError)
        cause = "it is empty, corrupt or in an unknown format" if is_unidentified else error
        message = f"Cannot read {path} as an image: {cause}. Replace or remove the file."
        raise CmstError(message) from error


@dataclass(frozen=True, slots=True)
class ImageMetadata:
    """An image file's header. `width` and `height` are those of the upright image."""

    width: int
    height: int
    format: str  # JPEG, PNG, TIFF, NPY ...
    mode: str  # Pillow's name for 8-bit pixels, or "deep" for a higher bit depth
    orientation: int = 1
    has_more_pages: bool = False


class EncodedImage:
    """An image file in memory, whose header is checked before any pixel is decoded."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _wrap_decoder_errors(path):
            if not path.is_file():
                raise ValueError("there is no such file")
            if path.suffix.lower() in VIDEO_SUFFIXES:
                raise CmstError(
                    f"{path} is a video, not an image. Extract its frames to a directory, for "
                    "example with `ffmpeg -i VIDEO frames/%06d.png`, and pass that directory."
                )
            if path.stat().st_size > MAX_IMAGE_BYTES:
                raise ValueError(f"it is larger than {MAX_IMAGE_BYTES:,} bytes")
            self.data = path.read_bytes()
            self.metadata = self._read_header()
        check_image_size(self.metadata.width, self.metadata.height, path)

    def _open_with_pillow(self) -> Image.Image:
        return Image.open(io.BytesIO(self.data), formats=_PILLOW_FORMATS)

    def _load_array(self) -> np.ndarray:
        array = np.load(self.path, mmap_mode="r", allow_pickle=False)
        if array.ndim == 3 and array.shape[0] == 1 and array.shape[2] > 4:
            array = array[0]
        if array.dtype.kind not in "uif" or array.ndim < 2 or array.shape[2:] > (4,):
            raise ValueError(f"expected one frame, got {array.dtype} of shape {array.shape}")
        return array.reshape(array.shape[:3])

    def _read_header(self) -> ImageMetadata:
        if self.data.startswith(b"\x93NUMPY"):
            height, width = self._load_array().shape[:2]
            return ImageMetadata(width, height, "NPY", "deep")
        if self.data.startswith(PGM_SIGNATURES):
            width, height, max_value, _ = parse_pgm_header(self.data)
            return ImageMetadata(width, height, "PGM", "deep" if max_value > 255 else "L")
        if self.data[:4] in TiffImagePlugin.PREFIXES:
            return self._read_tiff_header()
        image = self._open_with_pillow()
        image_format = "JPEG" if image.format == "MPO" else str(image.format)
        is_png = image_format == "PNG"
        is_deep = image.mode[0] in "IF" or (is_png and self.data[_PNG_DEPTH_OFFSET] == 16)
        orientation = 1
        if "exif" in image.info or (is_png and b"eXIf" in self.data):
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        size = orient_size(*image.size, orientation)
        return ImageMetadata(*size, image_format, "deep" if is_deep else image.mode, orientation)

    def _read_tiff_header(self) -> ImageMetadata:
        """Read only the tags, because Pillow cannot open every sample type."""
        is_big_tiff = 43 in self.data[2:4]
        tags = TiffImagePlugin.ImageFileDirectory_v2(self.data[: 16 if is_big_tiff else 8])
        stream = io.BytesIO(self.data)
        stream.seek(tags.next)
        tags.load(stream)
        tag_ids = ExifTags.Base
        if tag_ids.ImageWidth not in tags or tag_ids.ImageLength not in tags:
            raise ValueError("its TIFF header has no ImageWidth or ImageLength tag")
        orientation = tags.get(tag_ids.Orientation, 1)
        size = orient_size(tags[tag_ids.ImageWidth], tags[tag_ids.ImageLength], orientation)
        is_deep = max(tags.get(tag_ids.BitsPerSample, (1,))) > 8
        mode = "deep" if is_deep else self._open_with_pillow().mode
        if mode == "RGB" and tags.get(tag_ids.SamplesPerPixel) == 4:
            mode = "RGBX"  # Pillow discards a fourth channel that is not declared as alpha
        return ImageMetadata(*size, "TIFF", mode, orientation, has_more_pages=bool(tags.next))

    @property
    def is_complete_jpeg(self) -> bool:
        return self.metadata.format == "JPEG" and self.data.endswith(_JPEG_END)

    @property
    def is_radiometric_jpeg(self) -> bool:
        """Whether it has raw counts, in FLIR's APP1 segments or DJI's APP3 segments."""
        if self.metadata.format != "JPEG":
            return False
        image = self._open_with_pillow()
        segments = getattr(image, "applist", ())
        if any(name == "APP1" and body.startswith(b"FLIR\0") for name, body in segments):
            return True
        has_payload = any(name == "APP3" for name, _ in segments)
        return has_payload and str(image.getexif().get(ExifTags.Base.Make)).startswith("DJI")

    def _decode_with_opencv(self, flags: int) -> np.ndarray:
        pixels = cv2.imdecode(np.frombuffer(self.data, np.uint8), flags)
        if pixels is None:
            raise ValueError("its pixel data is corrupt")
        return pixels

    def _decode_stored_pixels(self, keep_indices: bool, keep_alpha: bool) -> np.ndarray:
        metadata = self.metadata
        if metadata.format == "NPY":
            array = self._load_array()
            return array.astype(array.dtype.newbyteorder("="), subok=False)
        if metadata.format == "PGM":
            return decode_pgm(self.data)
        # Pillow would keep only the high byte of 16-bit color.
        if metadata.mode == "deep" or (keep_alpha and metadata.mode == "RGBX"):
            pixels = self._decode_with_opencv(cv2.IMREAD_UNCHANGED)
            return pixels[..., [2, 1, 0, 3][: pixels.shape[2]]] if pixels.ndim == 3 else pixels
        # OpenCV would pad a truncated JPEG without an error.
        if self.is_complete_jpeg and metadata.mode in ("L", "RGB"):
            channels = cv2.IMREAD_GRAYSCALE if metadata.mode == "L" else cv2.IMREAD_COLOR_RGB
            return self._decode_with_opencv(channels | cv2.IMREAD_IGNORE_ORIENTATION)
        image = self._open_with_pillow()
        if keep_alpha and image.mode in ("LA", "RGBA"):
            return np.array(image)
        if not (keep_indices and image.mode == "P"):
            image.info.pop("transparency", None)
            image = image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")
        return np.array(image)

    def decode_pixels(self, keep_indices: bool = False, keep_alpha: bool = False) -> np.ndarray:
        """Decode to upright (H, W) or RGB (H, W, 3), at the file's bit depth.

        With `keep_alpha`, the result has all of the file's channels, (H, W) or (H, W, 1 to 4).
        """
        with _wrap_decoder_errors(self.path):
            pixels = self._decode_stored_pixels(keep_indices, keep_alpha)
        if not keep_alpha:
            pixels = discard_alpha(pixels)
        is_upright = self.metadata.format == "TIFF"  # Pillow and OpenCV orient a TIFF themselves
        return orient_pixels(pixels, 1 if is_upright else self.metadata.orientation)


def discard_alpha(pixels: np.ndarray) -> np.ndarray:
    """Reduce (H, W) or (H, W, 1 to 4) to (H, W) or (H, W, 3)."""
    if pixels.ndim == 2:
        return pixels
    return pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]


def read_color(path: Path) -> np.ndarray:
    """Read an image of any bit depth, upright, as uint8 (H, W, 3) RGB."""
    pixels = scale_to_uint8(EncodedImage(path).decode_pixels())
    return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def read_gray(path: Path) -> np.ndarray:
    """Read a prepared thermal frame or a stylized image as uint8 (H, W)."""
    pixels = scale_to_uint8(EncodedImage(path).decode_pixels())
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


def read_mask(path: Path) -> np.ndarray:
    """Read a mask as integers (H, W). In a color or float mask, each distinct value is an index."""
    mask = EncodedImage(path).decode_pixels(keep_indices=True)
    if mask.dtype.kind == "f":  # the most frequent value is the background
        _, indices, counts = np.unique(mask, return_inverse=True, return_counts=True)
        mask = np.where(indices == counts.argmax(), 0, indices + 1).reshape(mask.shape)
    if mask.ndim == 2:
        return mask
    if (mask == mask[..., :1]).all():
        return np.ascontiguousarray(mask[..., 0])
    return mask.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)


def encode_image(image: np.ndarray, suffix: str) -> bytes:
    """Encode uint8 (H, W) or RGB (H, W, 3) in the format of the file suffix."""
    suffix = suffix.lower()
    if suffix == ".npy":
        stream = io.BytesIO()
        np.save(stream, image)
        return stream.getvalue()
    if suffix == ".pgm" and image.ndim == 3:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    if suffix == ".ppm" and image.ndim == 2:
        image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
    pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    return cv2.imencode(suffix, pixels)[1].tobytes()


def write_image(path: Path, image: np.ndarray) -> None:
    """Write uint8 (H, W) or RGB (H, W, 3) atomically, in the format of the file suffix."""
    with atomic_path(path) as temporary_path:
        temporary_path.write_bytes(encode_image(image, path.suffix))
