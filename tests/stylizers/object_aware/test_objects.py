"""`mlst_object`, on generated scenes."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cmst_utils import CmstError, FitData, load_stylizer
from cmst_utils.data.preparation.prepare import prepare_data
from cmst_utils.data.sampling import load_color, load_gray
from cmst_utils.evaluation.contrast import compute_object_contrasts
from cmst_utils.params.datasets import DataSettings
from cmst_utils.params.objects import ObjectSettings
from cmst_utils.study.grid import create_trials
from cmst_utils.stylizers.object_aware.compositor import TileCompositor
from cmst_utils.stylizers.object_aware.cutouts import (
    compute_mean_masks,
    estimate_mask,
    rasterize_polygons,
)
from cmst_utils.stylizers.object_aware.fitting import fit
from cmst_utils.stylizers.object_aware.sensor import SensorModel
from cmst_utils.stylizers.registry import METHODS
from cmst_utils.stylizers.serialization import save_stylizer

PERSON, CAR = 0, 1


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    scenes = {"train": 16, "val": 1, "test": 1, "color": 24}
    data_settings = DataSettings(scenes=scenes, classes=["person", "car"])
    prepared = prepare_data(data_settings, tmp_path_factory.mktemp("scenes"))
    return FitData(prepared.color, prepared.thermal.train.without_labels, prepared.thermal.train)


def fit_object_stylizer(data, **overrides):
    return fit(data, ObjectSettings(**overrides), 0, None)


def compute_person_contrast(samples):
    values = [
        c for pair in samples for label, c in compute_object_contrasts(*pair) if label == PERSON
    ]
    return np.median(values)


def fill_person_polygons(frame, intensity):
    rgb = load_color(frame).copy()
    for label, polygons in zip(frame.labels, frame.outlines, strict=True):
        for polygon in polygons if label == PERSON else ():
            cv2.fillPoly(rgb, [np.rint(polygon - 0.5).astype(np.int32)], (intensity,) * 3)
    return rgb


@pytest.mark.parametrize("has_polygons", [True, False])
@pytest.mark.parametrize("intensity", [10, 245])
def test_person_contrast_matches_real_frames_for_any_clothing_intensity(
    data, intensity, has_polygons
):
    color_frames = data.color.with_frames(
        f if has_polygons else replace(f, outlines=()) for f in data.color
    )
    stylizer = fit_object_stylizer(replace(data, color=color_frames))
    rng = np.random.default_rng(0)
    images = [fill_person_polygons(frame, intensity) for frame in data.color]
    real = compute_person_contrast((load_gray(frame), frame) for frame in data.labelled)
    samples = [stylizer.restage(*pair, rng) for pair in zip(images, color_frames, strict=True)]
    assert real > 20
    assert compute_person_contrast(samples) == pytest.approx(real, rel=0.4)


@pytest.mark.parametrize("real_share", [0, 1])
def test_tile_boxes_align_with_objects(data, save_frames, real_share):
    """Objects saturate on a constant background, so every bright pixel_std belongs to an object."""
    stylizer = fit_object_stylizer(
        data, cold_share=0, decoys=0, sensor=False, real_share=real_share
    )
    signatures = [
        replace(s, patterns=s.patterns * 0 + 2000, stds=s.stds * 0) for s in stylizer.signatures
    ]
    sensor = replace(stylizer.sensor, quantiles=stylizer.sensor.quantiles * 0 + 20)
    empty = save_frames("empty", [np.full((128, 160), 20, np.uint8)])
    compositor = TileCompositor(
        replace(stylizer, signatures=signatures, sensor=sensor), data.color, empty
    )
    rng = np.random.default_rng(0)
    contained_count = 0
    for _ in range(40):
        image, frame = compositor(rng.uniform(0.3, 0.9, 2), rng)
        assert image.shape == (frame.height, frame.width)
        bright_mask = image > 200
        box_mask = np.zeros(image.shape, bool)
        for left, top, right, bottom in np.rint(frame.boxes).astype(int):
            box_mask[max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0)] = True
            if min(left, top, frame.width - right, frame.height - bottom) >= 0:
                inside = bright_mask[top:bottom, left:right]
                contained_count += 1
                assert inside.any(0).mean() > 0.7 and inside.any(1).mean() > 0.7
        assert not (bright_mask & ~box_mask).any()
    assert contained_count > 30


def test_color_images_are_scaled_to_real_object_sizes_without_padding(data):
    stylizer = fit_object_stylizer(data, extra_objects=0, real_share=0)

    def compute_median_height(factor):
        signatures = [replace(entry, sizes=entry.sizes * factor) for entry in stylizer.signatures]
        compositor = TileCompositor(replace(stylizer, signatures=signatures), data.color, None)
        rng = np.random.default_rng(0)
        tiles = [compositor(np.full(2, 0.3), rng) for _ in range(80)]
        assert all(edge.any() for i, _ in tiles for edge in (i[0], i[-1], i[:, 0], i[:, -1]))
        return np.median([box[3] - box[1] for _, frame in tiles for box in frame.boxes])

    assert compute_median_height(1.4) / compute_median_height(0.7) == pytest.approx(2, rel=0.25)


def test_fits_single_labeled_frame_with_missing_class(data):
    frame = next(frame for frame in data.labelled if PERSON in frame.labels)
    rows = frame.labels == PERSON
    single_frame = data.labelled.with_frames(
        [replace(frame, boxes=frame.boxes[rows], labels=frame.labels[rows])]
    )
    stylizer = fit_object_stylizer(replace(data, labelled=single_frame))
    assert len(stylizer.signatures[PERSON].stds) == rows.sum()
    width, height = np.median(stylizer.signatures[CAR].sizes, axis=0)
    assert width > height
    compositor = TileCompositor(stylizer, data.color, single_frame)
    rng = np.random.default_rng(0)
    labels = np.concatenate([compositor(np.full(2, 0.6), rng)[1].labels for _ in range(20)])
    assert set(labels) == {PERSON, CAR}
    with pytest.raises(CmstError, match="Raise real_frames"):
        fit_object_stylizer(replace(data, labelled=single_frame.without_labels))


def test_sensor_model_recovers_known_blur_and_noise():
    rng = np.random.default_rng(0)
    blocks = np.kron(rng.uniform(40, 200, (4, 5)), np.ones((120, 128)))

    def measure_degradations(blur, pixel_std, column_std):
        image = cv2.GaussianBlur(blocks, (0, 0), blur) + rng.normal(0, pixel_std, blocks.shape)
        gray = np.rint(image + rng.normal(0, column_std, 640)).astype(np.uint8)
        return SensorModel.from_frames([gray]).degradations[0]

    assert measure_degradations(2, 0, 0)[0] == pytest.approx(2, rel=0.15)
    assert measure_degradations(1, 4, 2)[1:] == pytest.approx([4, 2], rel=0.25)


def test_estimated_mask_is_more_accurate_than_mean_mask(data):
    mean_masks = compute_mean_masks(data.color)
    errors = []
    for frame in data.color:
        for box, label, polygons in zip(frame.boxes, frame.labels, frame.outlines, strict=True):
            mask = estimate_mask(load_color(frame), box, mean_masks[label])
            expected = rasterize_polygons(polygons, box, mask.shape[::-1]) > 0
            prior = cv2.resize(mean_masks[label], mask.shape[::-1])
            errors.append([((mask > 127) != expected).mean(), ((prior > 0.5) != expected).mean()])
    estimate_error, prior_error = np.mean(errors, axis=0)
    assert estimate_error < prior_error


def test_loaded_stylizer_accepts_boxes_with_or_without_labels(data, tmp_path):
    stylizer = fit_object_stylizer(data, cold_share=0)
    save_stylizer(stylizer, METHODS["mlst_object"].stylizer, tmp_path)
    loaded = load_stylizer(tmp_path)
    rgb = load_color(data.color[0])
    expected = loaded(rgb, [[20, 30, 35, 80]], rng=1)
    assert np.array_equal(expected, stylizer(rgb, [[20, 30, 35, 80, PERSON]], rng=1))
    assert not np.array_equal(expected, loaded(rgb, [[20, 30, 35, 80, CAR]], rng=1))
    assert np.array_equal(loaded(rgb, [], rng=1), loaded(rgb, rng=1))
    swapped = loaded.for_classes(["Car", "pedestrian"])
    assert np.array_equal(expected, swapped(rgb, [[20, 30, 35, 80, 1]], rng=1))
    with pytest.raises(CmstError, match="not for"):
        loaded.for_classes(["dog"])
    for boxes in ([[30, 30, 10, 50]], [1, 2, 3, 4], [[1, 2, 3, 4, 7]], [[1, 2, np.nan, 4]]):
        with pytest.raises(CmstError, match="boxes"):
            loaded(rgb, boxes)


def test_arrays_use_format_1_keys(stylizer):
    _, arrays = stylizer.state()
    per_class = {f"{key}.{label}" for key in ("patterns", "spreads", "sizes") for label in (0, 1)}
    assert set(arrays) == {"silhouettes", "levels", "flaws", *per_class}


@pytest.fixture(scope="module")
def stylizer(data):
    return fit_object_stylizer(data)


SPAN = st.tuples(st.floats(-50, 100), st.floats(0.01, 1e4))


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.integers(1, 70), st.integers(1, 70), SPAN, SPAN)
def test_output_size_equals_input_size_for_any_box(stylizer, width, height, x_span, y_span):
    rgb = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    image = stylizer(rgb, [[x_span[0], y_span[0], sum(x_span), sum(y_span)]], rng=0)
    assert (image.shape, image.dtype) == ((height, width), np.uint8)


@settings(derandomize=True, deadline=None)
@given(st.floats(0.001, 3), st.floats(0.001, 3), st.integers(0, 999))
def test_tile_has_requested_size(data, stylizer, width, height, seed):
    compositor = TileCompositor(stylizer, data.color, data.labelled)
    image, frame = compositor(np.array([width, height]), np.random.default_rng(seed))
    expected = height * stylizer.frame_size, width * stylizer.frame_size
    assert image.shape == pytest.approx(expected, abs=1)
    assert np.isfinite(frame.boxes).all()


def test_synthetic_count_depends_on_labeled_count_unless_set(open_study):
    def list_synthetic_counts(**values):
        study = open_study(methods=["gray", "mlst_object"], real_frames=4, **values)
        return [trial.synthetic_per_batch for trial in create_trials(study)]

    assert list_synthetic_counts() == [1, 5]
    assert list_synthetic_counts(synthetic_per_batch=2) == [2, 2]
    assert [METHODS["mlst_object"].mix(n) for n in (1, 16, 64, 800, 10**5)] == [5, 5, 4, 2, 1]
