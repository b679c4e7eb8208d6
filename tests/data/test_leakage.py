"""Adjacent video frames stay in one split, whatever the files' names and the official split."""

import uuid
from pathlib import Path

import numpy as np
import pytest

from cmst_utils.data.records import Record
from cmst_utils.data.splitting.frame_names import parse_names
from cmst_utils.data.splitting.similarity import find_nearest
from tests.data.videos import (
    count_adjacent,
    create_numbered_names,
    generate_video,
    read_indices,
    write_yolo,
)

NAME_STYLES = {
    "plain": lambda index, token: f"gate_{index:04}",
    "every_tenth": lambda index, token: f"gate_{10 * index}",
    "label_studio": lambda index, token: f"{token[:8]}-gate_{index:04}",
    "task_id": lambda index, token: f"{int(token[:5], 16)}-gate_{index:04}",
    "roboflow": lambda index, token: f"gate_{index:04}_png.rf.{token}",
    "uuid": lambda index, token: f"gate_{index:04}_{uuid.UUID(token)}",
    "flir": lambda index, token: f"video-4FRnNpmSmwktFJKjg-frame-{index:06}-{token[:17]}",
    "timestamp": lambda index, token: f"2024-05-01_12-{index // 20:02}-{3 * index % 60:02}",
    "random": lambda index, token: token,
    "shuffled": lambda index, token: f"img_{int(token[:6], 16)}",
}


def generate_names(style, count):
    rng = np.random.default_rng(0)
    return [NAME_STYLES[style](index, rng.bytes(16).hex()) for index in range(count)]


def sample_splits(count):
    rng = np.random.default_rng(1)
    return rng.choice(["train", "valid", "test"], count, p=[0.7, 0.1, 0.2]).tolist()


@pytest.mark.parametrize("has_split", [False, True])
@pytest.mark.parametrize("style", NAME_STYLES)
def test_separates_adjacent_frames(builder, style, has_split):
    splits = sample_splits(60) if has_split else None
    indices = write_yolo(
        builder, "thermal", generate_video(60), generate_names(style, 60), None, splits
    )
    builder.prepare()
    train, val, test, _ = read_indices(builder, indices)
    assert count_adjacent(test | val, train) == count_adjacent(test, val) == 0
    assert len(train) >= 30 and len(val) >= 3 and 7 <= len(test) <= 18


def test_detects_fast_pan_from_content(builder):
    frames = generate_video(60, speed=5)
    names = generate_names("random", 60)
    indices = write_yolo(builder, "thermal", frames, names, splits=sample_splits(60))
    assert builder.has_note(builder.prepare(), "so it is not used")
    train, _, test, _ = read_indices(builder, indices)
    assert count_adjacent(test, train) == 0


@pytest.mark.parametrize("style", ["plain", "label_studio", "random"])
def test_preserves_official_split_of_independent_images(builder, style):
    splits = sample_splits(60)
    frames = [builder.generate_pixels() for _ in splits]
    write_yolo(builder, "thermal", frames, generate_names(style, 60), splits=splits)
    assert builder.count_frames(builder.prepare()) == [
        splits.count(s) for s in ("train", "valid", "test")
    ]


def test_preserves_per_frame_split_when_set_to_official(builder):
    splits = sample_splits(40)
    write_yolo(builder, "thermal", generate_video(40), create_numbered_names(40), splits=splits)
    expected = [splits.count(split) for split in ("train", "valid", "test")]
    assert builder.count_frames(builder.prepare(split="official")) == expected


def test_adds_gaps_to_contiguous_official_split(builder):
    splits = ["train"] * 40 + ["valid"] * 8 + ["test"] * 12
    indices = write_yolo(
        builder, "thermal", generate_video(60), create_numbered_names(60), splits=splits
    )
    builder.prepare()
    expected = [set(range(39)), set(range(40, 47)), set(range(48, 60)), set()]
    assert read_indices(builder, indices) == expected


def test_merges_val_into_test_when_interleaved(builder):
    frames = generate_video(40) + generate_video(20, seed=1)
    names = create_numbered_names(40) + create_numbered_names(20, "yard_")
    splits = ["train"] * 40 + ["valid", "test"] * 10
    indices = write_yolo(builder, "thermal", frames, names, splits=splits)
    builder.prepare()
    train, val, test, _ = read_indices(builder, indices)
    assert test == set(range(40, 60)) and len(val) == 4 and count_adjacent(val, train) == 0


@pytest.mark.parametrize("has_split", [False, True])
def test_assigns_each_flir_video_to_one_split(builder, has_split):
    tokens = generate_names("random", 50)
    names = [
        f"video-{tokens[i // 10][:17]}-frame-{i % 10 * 15:06}-{tokens[i][:17]}" for i in range(50)
    ]
    splits = sample_splits(50) if has_split else None
    indices = write_yolo(
        builder, "thermal", [builder.generate_pixels() for _ in names], names, splits=splits
    )
    assert builder.count_frames(builder.prepare()) == [30, 10, 10]
    videos = [{index // 10 for index in split} for split in read_indices(builder, indices)]
    assert list(map(len, videos)) == [3, 1, 1, 0]


@pytest.mark.parametrize(
    "outliers",
    [["calibration"], ["calibration", "logo", "flat", "dark", "shot1"], ["ffc_1", "ffc_2"]],
)
def test_does_not_hold_out_outlier_files_alone(builder, outliers):
    names = create_numbered_names(50) + outliers
    indices = write_yolo(builder, "thermal", [builder.generate_pixels() for _ in names], names)
    builder.prepare()
    _, val, test, _ = read_indices(builder, indices)
    assert len(test & set(range(50))) == 10 and val & set(range(50))


@pytest.mark.parametrize(
    ("stems", "expected"),
    [
        (["1a2b3c4d-a_1", "12345678-a_2", "e0f1a2b3-a_3"], [("a_", 1), ("a_", 2), ("a_", 3)]),
        (["1a2b3c4d-1", "1a2b3c4d-2"], [("1a2b3c4d-", 1), ("1a2b3c4d-", 2)]),
        (["20240101-7", "20240101-8"], [("20240101-", 7), ("20240101-", 8)]),
        (["00001D", "00002N"], [("", 1), ("", 2)]),
        (["f_1_cam2", "f_2_cam2", "logo"], [("f__cam2", 1), ("f__cam2", 2), ("", None)]),
    ],
)
def test_parses_prefix_and_frame_number(stems, expected):
    paths = [Path(f"{stem}.png") for stem in stems]
    names = parse_names(list(map(Record, paths)), paths)
    assert [(name.prefix, name.number) for name in names] == expected


def test_finds_nearest_neighbors_approximately():
    rng = np.random.default_rng(0)
    vectors = np.repeat(rng.normal(size=(2100, 32)), 2, axis=0) + rng.normal(0, 0.1, (4200, 32))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    nearest, _ = find_nearest(vectors, 2)
    assert np.mean(nearest[:, 0] == np.arange(4200) ^ 1) > 0.99
    assert (nearest[:, 0] != nearest[:, 1]).all()
