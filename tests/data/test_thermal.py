"""Conversion of raw values and false color to white-hot 8-bit frames."""

import cv2
import numpy as np
import pytest

from cmst_utils.common.errors import CmstError
from cmst_utils.data.pixels.io import read_gray
from cmst_utils.data.pixels.palettes import DETECTABLE_PALETTES, get_palette_colors
from cmst_utils.data.pixels.stretch import IntensityRange, fit_intensity_range
from cmst_utils.data.preparation.prepare import prepare_thermal
from cmst_utils.data.thermal import read_thermal
from cmst_utils.params.datasets import ThermalSettings

RAMP = np.tile(np.arange(256, dtype=np.uint8), (64, 1))


def render_ramp(palette):
    return get_palette_colors(palette).round().astype(np.uint8)[RAMP]


def read_frame(path, **settings):
    return read_thermal(path, None, ThermalSettings(**settings)).astype(int)


def test_intensity_range_maps_window_and_fills_gaps():
    values = np.array([[-5, 10, 20, 30, 61, 99, np.nan]])
    assert IntensityRange(10, 61).apply(values).tolist() == [[0, 0, 50, 100, 255, 255, 75]]


@pytest.mark.parametrize(
    ("dtype", "invalid_values"),
    [("u2", [0, 65535, 16383]), ("f4", [np.nan, np.inf, -9999, 3e38]), ("i2", [-32768, 30000])],
)
def test_fitted_range_ignores_dead_pixels_and_gaps(dtype, invalid_values):
    values = (RAMP + 7000.0).astype(dtype)
    rng = np.random.default_rng(0)
    values.flat[rng.choice(values.size, 160)] = rng.choice(invalid_values, 160)
    values[:, 100] = invalid_values[1]
    values[10:30, 120:140] = invalid_values[0]
    stretch = fit_intensity_range([values])
    assert (stretch.low, stretch.high) == pytest.approx((7000, 7255), abs=3)


def test_fitted_range_includes_small_warm_target():
    values = np.tile(RAMP, (8, 2)).astype(np.uint16) + 7000
    values[100:112, 100:112] = 9000 + np.arange(12)
    assert 9000 <= fit_intensity_range([values]).high <= 9011


@pytest.mark.parametrize("fill", [-9999, 16383])
def test_fitted_range_ignores_fill_values(fill):
    values = RAMP + np.float32(7000)
    values[:30, 50:150] = fill
    stretch = fit_intensity_range([values])
    assert (stretch.low, stretch.high) == pytest.approx((7000, 7255), abs=2)


def test_rejects_window_in_wrong_unit(builder):
    builder.write_yolo(pixels=lambda: builder.generate_pixels() + np.uint16(7000))
    with pytest.raises(CmstError, match="outside the raw range 10 to 40"):
        builder.prepare(window=[10, 40])


def test_dataset_range_is_fitted_on_train_and_applied_to_all_frames(builder):
    builder.write_yolo(suffix=".tiff", pixels=lambda: builder.generate_pixels() + np.uint16(7000))
    before = builder.prepare(intensity_range="dataset")
    hot_path = builder.write_image(
        "thermal/images/test/test0.tiff", builder.generate_pixels() + np.uint16(7100)
    )
    after = builder.prepare(intensity_range="dataset")
    assert after.stretch == before.stretch
    assert builder.list_fingerprints(after)[:2] == builder.list_fingerprints(before)[:2]
    prepared = read_gray(after.thermal.test[0].image.path)
    assert prepared.mean() > 200
    assert (prepared == read_thermal(hot_path, after.stretch, ThermalSettings())).all()


def test_applies_window_with_black_hot_polarity(builder):
    builder.write_yolo(
        suffix=".npy", pixels=lambda: builder.generate_pixels().astype(np.float32) / 5
    )
    celsius = np.load(builder.create_path("thermal/images/val/val0.npy"))
    data = builder.prepare(window=[0, 51], polarity="black_hot")
    assert data.stretch == IntensityRange(0, 51)
    assert (read_gray(data.thermal.val[0].image.path) == 255 - np.rint(5 * celsius)).all()


def test_inverts_black_hot_8_bit_frames(builder):
    source = builder.write_yolo() / "images/train/train0.png"
    frame = builder.prepare(polarity="black_hot").thermal.train[0]
    assert (read_gray(frame.image.path) == 255 - read_gray(source)).all()


def test_fixed_range_rejects_mixed_bit_depths(builder):
    builder.write_yolo(pixels=lambda: builder.generate_pixels() + np.uint16(7000))
    builder.write_image("thermal/images/val/val0.png")
    with pytest.raises(CmstError, match=r"val0\.png is 8-bit"):
        builder.prepare(intensity_range="dataset")


def test_dataset_range_requires_training_frames(builder):
    path = builder.write_image("thermal/test/a.png", builder.generate_pixels() + np.uint16(7000))
    settings = ThermalSettings(path=builder.root / "thermal", intensity_range="dataset")
    with pytest.raises(CmstError, match=r"thermal\.window"):
        prepare_thermal(settings, (), builder.root / "run")
    settings = ThermalSettings(path=builder.root / "thermal")
    frame = prepare_thermal(settings, (), builder.root / "run").test[0]
    assert (read_gray(frame.image.path) == read_frame(path)).all()


@pytest.mark.parametrize("palette", DETECTABLE_PALETTES)
def test_inverts_detectable_palette_in_jpeg(builder, palette):
    error = np.abs(
        read_frame(builder.write_image("a.jpg", render_ramp(palette), quality=90)) - RAMP
    )
    assert error.mean() < 3


@pytest.mark.parametrize("colormap", [cv2.COLORMAP_JET, cv2.COLORMAP_INFERNO, cv2.COLORMAP_HOT])
def test_opencv_palettes_preserve_temperature_order(builder, colormap):
    values = read_frame(builder.write_image("a.png", cv2.applyColorMap(RAMP, colormap)[..., ::-1]))
    assert np.corrcoef(values.ravel(), RAMP.ravel())[0, 1] > 0.99


@pytest.mark.parametrize("palette", ["rainbow", ("#004000", "#ff00ff", "cyan")])
def test_undetectable_palette_must_be_configured(builder, palette):
    path = builder.write_image("a.png", render_ramp(palette))
    with pytest.raises(CmstError, match=r"a\.png is in false color"):
        read_frame(path)
    with pytest.raises(CmstError, match=r"does not match thermal\.palette"):
        read_frame(path, palette="Ironbow")
    assert np.abs(read_frame(path, palette=palette) - RAMP).mean() < 2


def test_suggests_closest_palette_name(builder):
    with pytest.raises(CmstError, match="Did you mean 'inferno'"):
        read_frame(builder.write_image("a.png", render_ramp("inferno")), palette="infreno")


def test_reads_dark_frame_with_red_overlay_as_gray(builder):
    pixels = np.dstack([np.where(RAMP < 230, 4, 120).astype(np.uint8)] * 3)
    pixels[:4, :4] = (255, 0, 0)
    values = read_frame(builder.write_image("a.png", pixels))
    assert (values[0, 0], values[9, 9], values[9, 250]) == (255, 4, 120)


def test_gray_palette_reads_tinted_frame_by_brightness(builder):
    pixels = np.dstack([RAMP // 2, RAMP, RAMP // 2])
    assert (np.diff(read_frame(builder.write_image("a.png", pixels), palette="gray")) >= 0).all()


def test_prepares_false_color_dataset_with_note(builder):
    intensities = builder.generate_pixels()
    builder.write_yolo()
    builder.write_image("thermal/images/train/train0.png", render_ramp("iron")[0][intensities])
    data = builder.prepare()
    assert np.abs(read_gray(data.thermal.train[0].image.path) - intensities.astype(int)).mean() < 2
    assert builder.has_note(data, "palette 'iron': 1")
