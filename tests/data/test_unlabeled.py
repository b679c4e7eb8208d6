"""Partly labeled datasets, and lists in thermal.path."""

import pytest

from cmst_utils.common.errors import CmstError
from cmst_utils.data.preparation.prepare import prepare_data
from cmst_utils.params.datasets import DataSettings, ThermalSettings
from cmst_utils.reporting.results.dataset_summary import create_dataset_table
from tests.data.videos import (
    count_adjacent,
    create_numbered_names,
    generate_video,
    read_indices,
    write_yolo,
)


def prepare_paths(builder, *names, **settings):
    thermal = {"path": [builder.root / name for name in names], **settings}
    color = {"path": builder.write_color_source()}
    return prepare_data(DataSettings(thermal=thermal, color=color), builder.root / "run")


def list_labeled_frames(builder, data):
    return [frame for frames in builder.get_splits(data) for frame in frames]


@pytest.mark.parametrize("labeled", [range(0, 100, 5), range(20), range(40, 60)])
def test_excludes_unlabeled_frames_from_splits(builder, labeled):
    indices = write_yolo(
        builder, "thermal", generate_video(100), create_numbered_names(100), labeled
    )
    data = builder.prepare()
    train, val, test, unlabeled = read_indices(builder, indices)
    assert train | val | test <= set(labeled) and not unlabeled & set(labeled)
    assert len(train) >= 12 and len(val) >= 1 and len(test) == 4 and len(unlabeled) >= 48
    assert count_adjacent(val | test, train | unlabeled) == 0
    assert all(frame.is_labeled for frame in list_labeled_frames(builder, data))
    assert not any(frame.is_labeled for frame in data.thermal.unlabeled)
    assert builder.has_note(data, "20 frames are labeled") and builder.has_note(
        data, "80 are unlabeled"
    )
    counts = create_dataset_table(data)["Thermal"]
    assert counts["Training images"] == len(train)
    assert counts["Unlabeled images (for fits only)"] == len(unlabeled)


def test_reads_missing_labels_as_background_only_if_set(builder):
    root = builder.write_yolo()
    (root / "labels/train/train0.txt").unlink()
    builder.write_text("thermal/labels/train/train1.txt", "")
    data = builder.prepare()
    assert [len(frame.boxes) for frame in data.thermal.train] == [0, 2, 2]
    assert builder.list_stems(data.thermal.unlabeled) == ["train0"]
    data = builder.prepare(missing_labels="background")
    assert [len(frame.boxes) for frame in data.thermal.train] == [0, 0, 2, 2]
    assert len(data.thermal.unlabeled) == 0


def test_excludes_unlabeled_color_images(builder):
    color = builder.write_yolo("more", ".jpg", lambda: builder.generate_pixels(3))
    (color / "labels/train/train0.txt").unlink()
    data = builder.prepare(builder.write_yolo(), color={"path": color})
    assert [len(frame.boxes) for frame in data.color] == [2, 2, 2]
    assert builder.has_note(data, "Color: Images with no label file, read as unlabeled")


def test_excludes_unlabeled_frames_of_held_out_scenes(builder):
    names = [name for scene in "abcde" for name in create_numbered_names(8, f"{scene}_")]
    indices = write_yolo(
        builder, "thermal", [builder.generate_pixels() for _ in names], names, range(0, 40, 4)
    )
    builder.prepare()
    train, val, test, unlabeled = read_indices(builder, indices)
    assert list(map(len, (train, val, test, unlabeled))) == [6, 2, 2, 18]
    assert {index // 8 for index in unlabeled} == {index // 8 for index in train}


@pytest.mark.parametrize(("split", "counts"), [("test", [3, 1, 1, 2]), ("val", [3, 1, 2, 1])])
def test_replaces_official_split_without_labels(builder, split, counts):
    for path in (builder.write_yolo() / "labels" / split).iterdir():
        path.unlink()
    data = builder.prepare()
    assert [*builder.count_frames(data), len(data.thermal.unlabeled)] == counts


@pytest.mark.parametrize("seed", range(3))
def test_assigns_objects_to_every_split(builder, seed):
    names = create_numbered_names(20)
    write_yolo(builder, "thermal", [builder.generate_pixels() for _ in names], names)
    for index in set(range(20)) - {1, 9, 17}:
        builder.write_text(f"thermal/labels/{names[index]}.txt", "")
    data = builder.prepare(split_seed=seed)
    assert [frames.box_count for frames in builder.get_splits(data)] == [1, 1, 1]


def test_rejects_too_few_labeled_frames(builder):
    write_yolo(builder, "thermal", generate_video(20), create_numbered_names(20), [3, 12])
    with pytest.raises(CmstError, match="too few frames with labels"):
        builder.prepare()


@pytest.mark.parametrize("order", [("first", "second", "all"), ("all", "second", "first")])
def test_merges_labeled_and_unlabeled_paths(builder, order):
    frames = generate_video(60)
    indices = write_yolo(builder, "all", frames, create_numbered_names(60), labeled=())
    write_yolo(builder, "first", frames[::6], create_numbered_names(60)[::6])
    renamed = {f"{'klmnopqrst'[index // 6]}.png": index for index in range(3, 60, 6)}
    for name, index in renamed.items():
        builder.write_image(f"second/{name}", frames[index])
    builder.write_coco("second/labels.json", {name: [(1, [8, 12, 16, 24])] for name in renamed})
    data = prepare_paths(builder, *order)
    train, val, test, unlabeled = read_indices(builder, indices | renamed)
    assert builder.count_frames(data) == [14, 2, 4] and train | val | test == set(range(0, 60, 3))
    assert len(unlabeled) >= 22 and count_adjacent(val | test, unlabeled) == 0
    assert builder.has_note(data, "counts once: 20") and builder.has_note(data, "40 are unlabeled")


def test_resolves_label_conflict_with_last_path(builder):
    frames = [builder.generate_pixels() for _ in range(10)]
    write_yolo(builder, "first", frames, create_numbered_names(10))
    write_yolo(builder, "second", frames[:2], create_numbered_names(2))
    builder.write_text("second/labels/gate_0000.txt", "0 0.5 0.5 0.25 0.5\n")
    for order, expected in ((("first", "second"), [8] * 9 + [24]), (("second", "first"), [8] * 10)):
        data = prepare_paths(builder, *order)
        assert sorted(frame.boxes[0, 0] for frame in list_labeled_frames(builder, data)) == expected
        assert builder.has_note(data, "the last path's are used: 1")


def test_merges_reencoded_copies_and_ignores_format_for_unlabeled_path(builder):
    frames = [builder.generate_pixels() for _ in range(10)]
    write_yolo(builder, "labeled", frames, create_numbered_names(10))
    for name, frame in zip(create_numbered_names(10), frames, strict=True):
        builder.write_image(f"all/{name}.jpg", frame, quality=95)
    data = prepare_paths(builder, "labeled", "all", format="yolo")
    assert (sum(builder.count_frames(data)), len(data.thermal.unlabeled)) == (10, 0)


def test_adds_unsplit_path_to_official_split(builder):
    builder.write_yolo()
    write_yolo(
        builder, "more", [builder.generate_pixels() for _ in range(3)], create_numbered_names(3)
    )
    assert builder.count_frames(prepare_paths(builder, "thermal", "more")) == [7, 1, 2]


def test_normalizes_path_list(tmp_path):
    assert ThermalSettings(path=[tmp_path, tmp_path]).path == tmp_path
    assert ThermalSettings(path=tmp_path).paths == [tmp_path]
    assert ThermalSettings().paths == []
    with pytest.raises(ValueError, match="empty list"):
        ThermalSettings(path=[])
