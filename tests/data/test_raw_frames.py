"""Raw frames: per-frame gain, sensor defects, channels, byte order and stored ranges."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

from cmst_utils.common.errors import CmstError
from cmst_utils.data.pixels.defects import find_scene_rows
from cmst_utils.data.pixels.io import read_gray
from cmst_utils.data.pixels.stretch import (
    IntensityRange,
    PerFrameRange,
    fit_intensity_range,
    parse_stretch,
    serialize_stretch,
)
from cmst_utils.data.preparation.decoding import FrameDecoder
from cmst_utils.data.records import Record, WarningCounter
from cmst_utils.data.thermal import read_thermal
from cmst_utils.params.datasets import ThermalSettings

PERSON = np.s_[200:216, 100:108]
GROUND = np.s_[140:, 120:]
apply_gain = PerFrameRange().apply


def generate_scene(seed=0):
    """Return float (256, 320) counts: ground of 7000 to 7400, and a person of 7500 to 7600."""
    rng = np.random.default_rng(seed)
    scene = cv2.resize(rng.uniform(7000, 7400, (12, 16)), (320, 256))
    scene[PERSON] = np.linspace(7500, 7600, 16)[:, None]
    return (scene + rng.normal(0, 2, scene.shape)).round()


def add_telemetry(values, rows, frame_index=0):
    values = values.astype(np.uint16)
    values[rows] = 0
    values[rows, :30] = np.random.default_rng(0).integers(1, 60000, 30)
    values[rows, 30] = frame_index
    return values


def add_dead_pixels(values):
    rng = np.random.default_rng(1)
    values = values.astype(np.uint16)
    values.flat[rng.choice(values.size, 200)] = rng.choice([0, 12000, 16383, 65535], 200)
    values[20:24, 20:24] = 0
    values[40:45, 60:65] = 16383
    values[70:74, 30:34] = 65535
    values[90:93, 50:53] = 12000
    values[:, 77] = 0
    return values


def compute_percentile_range(pixels):
    return np.ptp(np.percentile(pixels, (1, 99)))


def compute_correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def read_frame(path, stretch=None, **settings):
    return read_thermal(path, stretch, ThermalSettings(**settings))


@pytest.mark.parametrize(
    ("gain", "offset", "dtype"),
    [(1, 0, "u2"), (1, 5000, "u2"), (4, 1000, "u2"), (1, -9000, "i2"), (0.01, -50, "f4")],
)
def test_gain_is_linear_and_independent_of_unit_and_drift(gain, offset, dtype):
    scene = generate_scene()
    expected = 255 * (scene - scene.min()) / np.ptp(scene)
    assert np.abs(apply_gain((gain * scene + offset).astype(dtype)) - expected).max() < 5


@pytest.mark.parametrize("radius", [2, 10, 30])
def test_gain_preserves_scene_contrast_with_hot_object(radius):
    scene = generate_scene()
    mask = cv2.circle(np.zeros_like(scene), (60, 60), radius, 1, -1)
    pixels = apply_gain(scene + 30000 * cv2.GaussianBlur(mask, (0, 0), 1))
    assert compute_percentile_range(pixels[GROUND]) > 80
    assert pixels[GROUND].max() < pixels[PERSON].min()
    assert np.ptp(pixels[PERSON]) >= 5
    assert pixels[PERSON].max() < 250 < pixels[60, 60]


@pytest.mark.parametrize(("zenith", "horizon"), [(3000, 5500), (4000, 4050)])
def test_gain_preserves_ground_and_aircraft_contrast_with_cold_sky(zenith, horizon):
    scene = generate_scene()
    scene[:128] = np.linspace(zenith, horizon, 128)[:, None]
    scene[60:66, 60:70] += 400
    pixels = apply_gain(scene.astype(np.uint16)).astype(int)
    assert compute_percentile_range(pixels[GROUND]) > 80
    assert pixels[63, 65] - pixels[63, 100] >= 10


@pytest.mark.parametrize(
    ("mean", "std", "dtype"), [(8000, 4, "u2"), (8000, 0, "u2"), (20, 0.05, "f4")]
)
def test_gain_maps_uniform_frame_to_mid_gray(mean, std, dtype):
    pixels = apply_gain(np.random.default_rng(0).normal(mean, std, (120, 160)).astype(dtype))
    assert pixels.mean() == pytest.approx(128, abs=4)
    assert pixels.std() < 6


def test_gain_preserves_small_object_on_uniform_background():
    scene = np.random.default_rng(0).normal(8000, 3, (256, 320))
    scene[PERSON] += np.linspace(100, 200, 16)[:, None]
    pixels = apply_gain(scene)
    assert pixels[PERSON].min() - pixels[GROUND].mean() > 100
    assert np.ptp(pixels[PERSON]) > 50


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 1), (7, 9), (64, 48)])
def test_gain_is_monotonic_and_preserves_shape(shape):
    values = np.random.default_rng(0).standard_cauchy(shape).astype(np.float32)
    pixels = apply_gain(values)
    assert pixels.shape == shape
    assert (np.diff(pixels.ravel()[values.argsort(axis=None)].astype(int)) >= 0).all()


@pytest.mark.parametrize("rows", [np.s_[:1], np.s_[:3], np.s_[-2:], np.s_[-4:]])
def test_telemetry_and_dead_pixels_do_not_change_the_range(rows):
    scene = generate_scene().astype(np.uint16)
    values = add_telemetry(add_dead_pixels(scene), rows)
    assert len(values[find_scene_rows(values)]) == len(scene) - len(scene[rows])
    difference = apply_gain(values).astype(int) - apply_gain(scene)
    assert np.abs(difference[values == scene]).max() <= 2
    stretch = fit_intensity_range([add_telemetry(scene, rows)])
    assert (stretch.low, stretch.high) == pytest.approx((scene.min(), scene.max()), abs=15)


@pytest.mark.parametrize("fill", [np.nan, -9999, -273.15, 3e38])
def test_gaps_do_not_change_the_range(fill):
    scene = (generate_scene() / 100 - 50).astype(np.float32)
    values = scene.copy()
    values[30:60, 30:90] = fill
    assert np.abs(apply_gain(values).astype(int) - apply_gain(scene))[GROUND].max() <= 3


def test_frames_with_the_same_defects_are_not_duplicates(builder):
    seeds = iter(range(7))
    builder.write_yolo(
        pixels=lambda: add_telemetry(add_dead_pixels(generate_scene(next(seeds))), np.s_[-2:])
    )
    data = builder.prepare()
    assert builder.count_frames(data) == [4, 1, 2]
    assert builder.has_note(
        data, "telemetry rows, which the range and the duplicate check ignore: 7"
    )
    assert builder.list_objects(data.thermal.train)[0] == ("person", [40, 64, 120, 192])


def test_the_digest_depends_only_on_the_scene_values(builder):
    def compute_digest(name, values, **settings):
        record = Record(builder.write_image(name, values))
        decoder = FrameDecoder(ThermalSettings(**settings), WarningCounter(), [])
        return decoder.inspect_frames([record])[record].digest

    first, second = (add_telemetry(generate_scene(), np.s_[:2], index) for index in (1, 2))
    expected = compute_digest("a.png", first)
    assert compute_digest("b.tif", second, polarity="black_hot", window=(0, 9)) == expected
    assert compute_digest("c.npy", first.astype(np.float32)) == expected
    assert compute_digest("d.png", first.byteswap()) == expected
    assert compute_digest("e.png", first + 1) != expected


def test_per_frame_range_handles_drift_and_mixed_bit_depths(builder):
    offsets = iter(range(3000, 30000, 3000))
    root = builder.write_yolo(pixels=lambda: builder.generate_pixels() + np.uint16(next(offsets)))
    uint8_path = builder.write_image("thermal/images/val/val0.png")
    data = builder.prepare()
    assert data.stretch == PerFrameRange()
    assert (read_gray(data.thermal.val[0].image.path) == read_gray(uint8_path)).all()
    for index, frame in enumerate(data.thermal.train):
        pixels = read_gray(frame.image.path)
        assert compute_percentile_range(pixels) > 180
        assert (pixels == read_frame(root / f"images/train/train{index}.png", data.stretch)).all()


def test_reuses_stored_range_if_intensity_range_is_unset(builder):
    root = builder.write_yolo(pixels=lambda: builder.generate_pixels() + np.uint16(7000))
    builder.write_json(
        "run/thermal/train.json", {"info": {"stretch": {"low": 7000.0, "high": 7255.0}}}
    )
    data = builder.prepare()
    source = cv2.imread(root / "images/train/train0.png", cv2.IMREAD_UNCHANGED)
    assert (read_gray(data.thermal.train[0].image.path) == source - 7000).all()
    assert builder.prepare(skip_missing=True).stretch == data.stretch == IntensityRange(7000, 7255)
    assert builder.prepare(intensity_range="per_frame").stretch == PerFrameRange()


@pytest.mark.parametrize("settings", [{"window": [7000, 7300]}, {"intensity_range": "dataset"}])
def test_unsetting_a_fixed_range_restores_the_default(builder, settings):
    builder.write_yolo(pixels=lambda: builder.generate_pixels() + np.uint16(7000))
    assert isinstance(builder.prepare(**settings).stretch, IntensityRange)
    assert builder.prepare().stretch == PerFrameRange()


@pytest.mark.parametrize(
    ("stored", "window"),
    [
        ("per_frame", None),
        ([7000, 7600], None),
        ([-5, 40], None),
        ([7000, 7600], [7000, 7600]),
        ([10, 40], [10, 40]),
        ([0, 200, "raw"], [0, 200]),
    ],
)
def test_raw_mapping_does_not_change_8_bit_frames(builder, stored, window):
    path = builder.write_image("a.png", builder.generate_pixels() // 5)
    stretch = parse_stretch(stored)
    assert json.dumps(serialize_stretch(stretch)) == json.dumps(stored)
    assert (read_frame(path, stretch, window=window) == read_gray(path)).all()


def test_window_applies_only_to_its_bit_depth(builder):
    raw_path = builder.write_image("raw.png", generate_scene().astype(np.uint16))
    path = builder.write_yolo() / "images/train/train0.png"
    expected = IntensityRange(0, 200).apply(read_gray(path))
    stretch = builder.prepare(window=[0, 200]).stretch
    assert (read_frame(path, stretch, window=[0, 200]) == expected).all()
    assert (read_frame(path, parse_stretch([0, 200]), window=[0, 200]) == expected).all()
    assert compute_percentile_range(read_frame(raw_path, stretch, window=[0, 200])) > 120
    builder.write_yolo("celsius", ".npy", lambda: builder.generate_pixels() / 2)
    stretch = builder.prepare("celsius", window=[0, 200]).stretch
    assert (read_frame(path, stretch, window=[0, 200]) == read_gray(path)).all()


@pytest.mark.parametrize(
    ("low", "high", "loss"),
    [
        (100, 900, "constant"),
        (9000, 9900, "constant"),
        (6000, 7050, "saturated"),
        (0, 1e6, "constant"),
    ],
)
def test_rejects_fixed_range_that_removes_contrast(builder, low, high, loss):
    path = builder.write_image("a.png", add_telemetry(add_dead_pixels(generate_scene()), np.s_[:2]))
    with pytest.raises(CmstError, match=rf"a\.png .* makes it {loss}"):
        read_frame(path, IntensityRange(low, high))


def test_stored_range_is_linear(builder):
    values = add_telemetry(add_dead_pixels(generate_scene()), np.s_[:2])
    pixels = read_frame(builder.write_image("a.png", values), parse_stretch([7100, 7355]))
    assert (pixels == values.clip(7100, 7355) - 7100).all()
    constant_path = builder.write_image("b.png", np.full((48, 64), 9000, np.uint16))
    assert (read_frame(constant_path, IntensityRange(7100, 7355)) == 255).all()


@pytest.mark.parametrize("suffix", [".png", ".tif", ".npy"])
def test_swapped_bytes_are_detected(builder, suffix):
    values = add_dead_pixels(generate_scene())
    path = builder.write_image(f"a{suffix}", values.byteswap())
    assert (read_frame(path) == apply_gain(values)).all()
    assert abs(compute_correlation(read_frame(path, swap_bytes=False), apply_gain(values))) < 0.3


@pytest.mark.parametrize("factor", [1, 4, 16, 64, 256, 257])
def test_scaled_values_are_not_detected_as_byte_swapped(builder, factor):
    pixels = builder.generate_pixels()
    path = builder.write_image("a.png", pixels * np.uint16(factor))
    assert (read_frame(path, IntensityRange(0, 255 * factor)) == pixels).all()


@pytest.mark.parametrize("suffix", [".png", ".tif", ".npy"])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("divisor", [1, 20, 255])
def test_thermal_fourth_channel_requires_channel_setting(builder, suffix, dtype, divisor):
    thermal = builder.generate_pixels()
    pixels = np.dstack([builder.generate_pixels(3) // divisor, thermal]).astype(dtype)
    path = builder.create_path(f"a{suffix}")
    (np.save if suffix == ".npy" else cv2.imwrite)(path, pixels)
    with pytest.raises(CmstError, match=r"Channel 3 of .*thermal\.channel to 3"):
        read_frame(path, palette="gray")
    assert (read_frame(path, IntensityRange(0, 255), channel=3) == thermal).all()


def test_selects_unspecified_extra_tiff_channel(builder):
    pixels = builder.generate_pixels(4)
    path = builder.create_path("a.tif")
    Image.frombytes("RGBX", (64, 48), pixels.tobytes()).save(path)
    assert (read_frame(path, channel=3) == pixels[..., 3]).all()


@pytest.mark.parametrize("alpha_type", ["opaque", "constant", "gradient", "mask"])
def test_real_alpha_is_discarded(builder, alpha_type):
    thermal = builder.generate_pixels()
    alpha = {
        "opaque": np.full_like(thermal, 255),
        "constant": np.full_like(thermal, 128),
        "gradient": np.tile(np.linspace(0, 255, 64).astype(np.uint8), (48, 1)),
        "mask": cv2.blur(np.uint8(255) * (builder.generate_pixels() > 100), (3, 3)),
    }[alpha_type]
    assert (
        read_frame(builder.write_image("a.png", np.dstack([thermal] * 3 + [alpha]))) == thermal
    ).all()


def test_color_channel_setting_discards_image_in_alpha(builder):
    thermal = builder.generate_pixels()
    path = builder.write_image("a.png", np.dstack([thermal] * 3 + [builder.generate_pixels()]))
    assert (read_frame(path, channel="color") == thermal).all()
