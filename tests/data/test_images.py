"""Decoding and encoding of image files, in both domains."""

import io
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from cmst_utils.common.errors import CmstError
from cmst_utils.data.pixels.io import (
    EncodedImage,
    find_images,
    read_color,
    read_gray,
    read_mask,
    write_image,
)

RAMP = np.add.outer(np.arange(48), 3 * np.arange(64)).astype(np.uint8)


def create_exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *((mode, ".png") for mode in ("L", "LA", "P", "RGB", "RGBA")),
        *((mode, ".tif") for mode in ("L", "LA", "P", "RGBA", "CMYK")),
        *((mode, ".jpg") for mode in ("L", "RGB", "CMYK")),
        ("P", ".bmp"),
        ("RGBA", ".webp"),
    ],
)
def test_reads_every_mode_in_both_domains(builder, mode, suffix):
    builder.write_yolo()
    builder.create_path("thermal/images/train/train0.png").unlink()
    path = builder.create_path(f"thermal/images/train/train0{suffix}")
    Image.fromarray(RAMP).convert(mode).save(path, **({} if suffix == ".tif" else {"quality": 98}))
    assert np.abs(read_color(path) - RAMP[..., None].astype(int)).max() <= 3
    with Image.open(builder.prepare().thermal.train[0].image.path) as prepared:
        assert prepared.mode == "L"
        assert np.abs(np.array(prepared) - RAMP.astype(int)).max() <= 3


@pytest.mark.parametrize(("mode", "suffix"), [("RGB", ".jpg"), ("CMYK", ".jpg"), ("RGBA", ".png")])
def test_preserves_channel_order(builder, mode, suffix):
    path = builder.create_path(f"a{suffix}")
    Image.new("RGB", (8, 8), (200, 100, 20)).convert(mode).save(path)
    assert read_color(path)[4, 4].tolist() == pytest.approx([200, 100, 20], abs=3)


@pytest.mark.parametrize("white_point", [255, 4095, 65535])
def test_scales_16_bit_color_by_white_point(builder, white_point):
    image = builder.generate_pixels(3)
    path = builder.create_path("a.png")
    cv2.imwrite(path, np.rint(image[..., ::-1] * (white_point / 255)).astype("u2"))
    assert (read_color(path) == image).all()


def encode_tiff(values):
    """Encode an uncompressed TIFF in the array's byte order and sample type."""
    order = ">" if values.dtype.byteorder == ">" else "<"
    tags = {
        256: values.shape[1],
        257: len(values),
        258: 8 * values.itemsize,
        259: 1,
        262: 1,
        273: 8,
    }
    tags |= {277: 1, 278: len(values), 279: values.nbytes, 339: " uif".index(values.dtype.kind)}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, v, 0) for tag, v in tags.items())
    header = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 8 + values.nbytes)
    return header + values.tobytes() + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("dtype", ["u2", "i2", "i4", "f4", "f8"])
def test_decodes_high_bit_depths_losslessly(builder, order, dtype):
    values = (RAMP * 7.25 + (7000 if dtype == "u2" else -500)).astype(order + dtype)
    builder.create_path("a.tiff").write_bytes(encode_tiff(values))
    for path in (builder.create_path("a.tiff"), builder.write_image("a.npy", values[..., None])):
        assert (EncodedImage(path).decode_pixels() == values).all()


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_preserves_low_byte_of_16_bit_png(builder, channels):
    values = RAMP + np.uint16(7000)
    path = builder.create_path("a.png")
    cv2.imwrite(path, np.dstack([values] * channels))
    assert (np.atleast_3d(EncodedImage(path).decode_pixels())[..., 0] == values).all()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["8.jpg", "8.png", "8.tif", "16.png", "16.tif"])
def test_exif_orientation_matches_pillow(builder, orientation, name):
    values = RAMP if name[0] == "8" else RAMP.astype(np.uint16)
    options = {"compression": "tiff_lzw"} if name.endswith("tif") else {}
    image = EncodedImage(
        builder.write_image(name, values, exif=create_exif(orientation), **options)
    )
    with Image.open(
        builder.write_image("reference.png", RAMP, exif=create_exif(orientation))
    ) as reference:
        expected = np.array(ImageOps.exif_transpose(reference), int)
    assert (image.metadata.height, image.metadata.width) == expected.shape
    assert np.abs(image.decode_pixels() - expected).max() <= 3


def assert_box_matches_bright_region(frame):
    rows, columns = np.nonzero(read_gray(frame.image.path) > 128)
    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert frame.boxes.tolist() == [expected]


@pytest.mark.parametrize("domain", ["thermal", "color"])
def test_orients_boxes_in_stored_coordinates(builder, domain):
    images = {}
    for orientation in range(1, 9):
        pixels = builder.generate_pixels() // 3
        pixels[4:20, 8:16] = 255
        builder.write_image(f"rotated/{orientation}.png", pixels, exif=create_exif(orientation))
        images[f"{orientation}.png"] = [(1, [8, 4, 8, 16])]
    builder.write_coco("rotated/labels.json", images)
    if domain == "thermal":
        frames = [
            frame for frames in builder.get_splits(builder.prepare("rotated")) for frame in frames
        ]
    else:
        frames = builder.prepare(
            builder.write_yolo(), color={"path": builder.root / "rotated"}
        ).color
    assert len(frames) == 8
    for frame in frames:
        assert_box_matches_bright_region(frame)


@pytest.mark.parametrize(
    ("row", "boxes_drawn_on"),
    [("0 .75 .1875 .3333333 .125", "auto"), ("0 .1875 .25 .125 .3333333", "stored")],
)
def test_yolo_boxes_default_to_upright_coordinates(builder, row, boxes_drawn_on):
    builder.write_yolo()
    pixels = builder.generate_pixels() // 3
    pixels[4:20, 8:16] = 255
    builder.write_image("thermal/images/train/train0.png", pixels, exif=create_exif(6))
    builder.write_text("thermal/labels/train/train0.txt", row)
    assert_box_matches_bright_region(
        builder.prepare(boxes_drawn_on=boxes_drawn_on).thermal.train[0]
    )


def test_reads_palette_mask_as_indices(builder):
    image = Image.fromarray(RAMP % 3).convert("P")
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    path = builder.create_path("mask.png")
    image.save(path)
    assert (read_mask(path) == RAMP % 3).all()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".npy"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF", "ignore:Truncated File")
@pytest.mark.parametrize("fraction", [0, 0.01, 0.7])
def test_rejects_truncated_file(builder, suffix, fraction):
    path = builder.write_image(f"truncated{suffix}", builder.generate_pixels(3))
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(CmstError, match=f"truncated{suffix}"):
        read_color(path)


def test_reads_jpeg_with_trailer_and_wrong_suffix(builder):
    path = builder.write_color_image("a.jpg")
    builder.create_path("b.png").write_bytes(path.read_bytes() + b"trailer")
    assert (
        np.abs(read_color(builder.create_path("b.png")) - read_color(path).astype(int)).max() <= 2
    )


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [12_000, 100_000])
def test_rejects_oversized_image_from_header(builder, size):
    data = bytearray(builder.write_image("a.png").read_bytes())
    data[16:24] = struct.pack(">II", size, size)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    builder.create_path("a.png").write_bytes(data)
    with pytest.raises(CmstError, match="pixels"):
        read_color(builder.create_path("a.png"))


@pytest.mark.parametrize("array", [np.zeros(5), np.zeros((9, 8, 7)), np.array([[{}]])])
def test_rejects_array_with_invalid_shape_or_dtype(builder, array):
    with pytest.raises(CmstError, match=r"a\.npy"):
        read_gray(builder.write_image("a.npy", array))


def test_warns_of_multipage_tiff(builder):
    builder.write_yolo(suffix=".tif")
    pages = {"save_all": True, "append_images": [Image.fromarray(RAMP)]}
    builder.write_image("thermal/images/train/train0.tif", **pages)
    assert builder.has_note(builder.prepare(), "several pages, of which the first is used: 1")


def test_warns_of_flir_radiometric_jpeg(builder):
    builder.write_yolo(suffix=".jpg")
    stream = io.BytesIO()
    Image.fromarray(RAMP).save(stream, "JPEG")
    data = stream.getvalue()
    segment = b"\xff\xe1\x00\x0aFLIR\x00\x01\x00\x00"
    builder.create_path("thermal/images/train/train0.jpg").write_bytes(
        data[:2] + segment + data[2:]
    )
    assert builder.has_note(builder.prepare(), "only the image is used (export each raw frame")


def test_warns_of_dji_radiometric_jpeg(builder):
    builder.write_yolo(suffix=".jpg")
    tags = Image.Exif()
    tags[ExifTags.Base.Make] = "DJI"
    builder.write_image("thermal/images/train/train1.jpg", exif=tags)
    path = builder.write_image("thermal/images/train/train0.jpg", exif=tags)
    data = path.read_bytes()
    path.write_bytes(data[:2] + b"\xff\xe3\x00\x06raws" + data[2:])
    assert builder.has_note(builder.prepare(), "DJI's Thermal SDK): 1")


@pytest.mark.parametrize("max_value", [100, 255, 1023, 4095, 16383, 65535])
@pytest.mark.parametrize("separator", ["\n", "\r\n", " # comment 7\n"])
def test_pgm_samples_are_not_rescaled(builder, max_value, separator):
    dtype = np.dtype("u2" if max_value > 255 else "u1")
    values = np.random.default_rng(0).integers(max_value + 1, size=(48, 64)).astype(dtype)
    values[0, 0] = ord("\n")
    header = separator.join(["", "64 48", str(max_value)]) + separator.strip(" ")
    binary = f"P5{header}".encode() + values.astype(dtype.newbyteorder(">")).tobytes()
    for content in (binary, f"P2{header}{' '.join(map(str, values.flat))}\n".encode()):
        builder.create_path("a.pgm").write_bytes(content)
        pixels = EncodedImage(builder.create_path("a.pgm")).decode_pixels()
        assert pixels.dtype == dtype
        assert (pixels == values).all()


@pytest.mark.parametrize("content", ["P5 4 4 255\nabc", "P2 2 2 9\n1 2 3", "P5 4 4", "P5 1 1 0\na"])
def test_rejects_corrupt_pgm(builder, content):
    with pytest.raises(CmstError, match=r"a\.pgm"):
        read_gray(builder.write_text("a.pgm", content))


@pytest.mark.parametrize("suffix", [".pgm", ".ppm", ".pnm"])
@pytest.mark.parametrize("image", [RAMP, np.dstack([RAMP] * 3)])
def test_netpbm_files_are_written_from_gray_or_rgb(builder, suffix, image):
    path = builder.create_path(f"a{suffix}")
    write_image(path, image)
    assert (read_gray(path) == RAMP).all()


def test_rejects_video_with_extraction_hint(builder):
    path = builder.write_text("clips/clip.MP4", "ftypisom")
    with pytest.raises(CmstError, match=r"clip\.MP4 is a video.*Extract its frames"):
        read_gray(path)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".npy"])
def test_written_images_round_trip(builder, suffix):
    path = builder.root / "out" / f"a{suffix}"
    image = builder.generate_pixels(3)
    write_image(path, image)
    assert (read_color(path) == image).all()
    assert find_images(builder.root) == [path]


def test_import_does_not_load_slow_libraries():
    script = (
        "import sys, cmst_utils.data.pixels.io\n"
        "assert not {'scipy', 'pandas', 'matplotlib', 'pydantic'} & sys.modules.keys()\n"
        "import cmst_utils.data.preparation.prepare\n"
        "assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
