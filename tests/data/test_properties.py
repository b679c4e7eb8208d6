"""Properties of the parsers, box geometry and splitting.

`EXAMPLES=10000 pytest tests/data/test_properties.py -k fuzzed` fuzzes the parsers.
"""

import math
import os
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmst_utils.common.errors import CmstError
from cmst_utils.data.pixels.io import ImageMetadata
from cmst_utils.data.pixels.orientation import orient_pixels, orient_points, orient_size
from cmst_utils.data.preparation.boxes import clip_box, normalize_boxes
from cmst_utils.data.readers import agt, arf, camel, dsiac, kaist
from cmst_utils.data.readers.parsing import parse_row
from cmst_utils.data.readers.yolo_rows import RowFormat, create_box
from cmst_utils.data.records import RawDataset, Record, WarningCounter
from cmst_utils.data.splitting.splits import split_dataset
from cmst_utils.params.datasets import ThermalSettings

FILE = Path("labels.txt")
NAMES = {0: "person", 1: "car"}
ROW_FORMAT = RowFormat(NAMES)
TOKENS = ["0", "1", "18", "-1", "0.5", "0,5", "1e308", "-1e308", "nan", "inf", "9" * 400, "²", "%"]
TOKENS += ["person", "{", "}", '"', "#", "Tgt", "TgtUpd", "PixLoc", "Keyword", '"Frame 7"', "\0"]

separators = st.sampled_from([" ", "\t", "  ", ",", ", ", ";"])
newlines = st.sampled_from(["\n", "\r\n", "\n\n", " \n"])
tokens = st.tuples(st.sampled_from(TOKENS) | st.text(max_size=3), separators | newlines)
random_text = st.lists(tokens.map("".join), max_size=40).map("".join)
xywh = st.tuples(*[st.integers(1, 500)] * 4)


def given_seeded(*strategies):
    example_count = int(os.environ.get("EXAMPLES", 60))
    seeded = settings(max_examples=example_count, derandomize=True, deadline=None, database=None)
    return lambda test: seeded(given(*strategies)(test))


def to_corners(box):
    return box[0], box[1], box[0] + box[2], box[1] + box[3]


@st.composite
def corrupted_text(draw, text):
    """Generate `text` with up to 3 substrings replaced by random tokens, or only random tokens."""
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + "".join(draw(tokens)) + text[start + draw(st.integers(0, 8)) :]
    return draw(st.just(text) | random_text)


def parse_yolo_row(line):
    class_index, *values = parse_row(line) or [math.nan]
    return create_box(class_index, values, ROW_FORMAT)


def assert_invalid_boxes_are_dropped(boxes, is_normalized=False):
    record = Record(FILE, list(boxes), is_normalized=is_normalized)
    warnings = WarningCounter()
    normalize_boxes([record], [ImageMetadata(64, 48, "PNG", "L")], "auto", warnings)
    for left, top, right, bottom in (box.corners for box in record.boxes):
        assert 0 <= left < right <= 64 and 0 <= top < bottom <= 48
    dropped_count = sum(count for event, count in warnings.counts.items() if "dropped" in event)
    assert len(record.boxes) + dropped_count == len(boxes)


@given_seeded(st.integers(0, 1), st.tuples(*[st.floats(0.01, 1)] * 4), separators)
def test_yolo_rows_round_trip(label, values, separator):
    box = parse_yolo_row(separator.join(map(str, (label, *values))))
    left, top, right, bottom = box.corners
    assert box.name == NAMES[label]
    assert ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top) == pytest.approx(
        values
    )


@given_seeded(st.lists(st.tuples(xywh, st.integers(0, 2), st.integers(0, 1))), separators, newlines)
def test_bbgt_rows_round_trip(rows, separator, newline):
    lines = [separator.join(map(str, ("person", *b, o, 0, 0, 0, 0, i, 0))) for b, o, i in rows]
    boxes = kaist.parse_bbgt(newline.join(["% bbGt version=3", *lines]))
    expected = [(to_corners(box), occlusion == 2, ignore == 1) for box, occlusion, ignore in rows]
    assert [(box.corners, box.occluded, box.ignore) for box in boxes] == expected


@given_seeded(st.dictionaries(st.integers(1, 9999), xywh), separators, newlines)
def test_camel_rows_round_trip(rows, separator, newline):
    lines = [separator.join(map(str, (frame, 4, 18, *box))) for frame, box in rows.items()]
    parsed = camel.parse_rows(newline.join(lines))
    actual = {frame: (box.name, box.corners) for frame, [box] in parsed.items()}
    assert actual == {frame: ("dog", to_corners(box)) for frame, box in rows.items()}


@given_seeded(st.lists(st.lists(xywh, max_size=3), max_size=5), st.just(" ") | newlines)
def test_agt_round_trip(frames, space):
    target = 'Tgt {{ PlyId "{:03}" TgtType "SUV" Range {} Comment "a}}b" PixLoc {} {} }}'
    updates = [f"TgtUpd {{ {' '.join(target.format(*t) for t in frame)} }}" for frame in frames]
    text = f"Agt {{ SenSect {{ }} TgtSect {{ {' '.join(updates)} }} }}".replace(" ", space)
    assert agt.parse_targets(text, FILE) == {
        number: [(str(player), "SUV", *rest) for player, *rest in frame]
        for number, frame in enumerate(frames, 1)
    }


@given_seeded(corrupted_text("0 0.5 0.5 0.2 0.2\n1 0.1 0.1 0.9 0.1 0.5 0.9\n"))
def test_fuzzed_yolo_rows(text):
    boxes = [parse_yolo_row(line) for line in text.splitlines()]
    assert_invalid_boxes_are_dropped(boxes, is_normalized=True)


@given_seeded(corrupted_text("% bbGt version=3\nperson 3 5 28 36 1 0 0 0 0 0 0\n"))
def test_fuzzed_bbgt(text):
    assert_invalid_boxes_are_dropped(kaist.parse_bbgt(text))


@given_seeded(corrupted_text("12\t4\t1\t10\t8\t14\t38\n13\t4\t3\t10\t8\t14\t38\n"))
def test_fuzzed_camel_rows(text):
    assert_invalid_boxes_are_dropped(
        [box for row in camel.parse_rows(text).values() for box in row]
    )


@given_seeded(corrupted_text("s,,b,cegr,2003,1,054,1,,8,12,1,1,1,1,1,1,1\n"))
def test_fuzzed_metric_rows(text):
    for (frame, _), corner in dsiac.parse_metrics(text).items():
        assert isinstance(frame, int) and len(corner) == 2


@given_seeded(
    corrupted_text('Agt { TgtSect { TgtUpd { Keyword "Frame 2" Tgt { PlyId "5" PixLoc 3 4 } } } }')
)
def test_fuzzed_agt(text):
    try:
        frames = agt.parse_targets(text, FILE)
    except CmstError as error:
        assert FILE.name in str(error)
    else:
        assert all(isinstance(target.x, float) for frame in frames.values() for target in frame)


def test_rejects_agt_beyond_max_depth():
    with pytest.raises(CmstError, match="16 blocks deep"):
        agt.parse_targets("A {" * 100_000, FILE)


@given_seeded(
    st.dictionaries(st.integers(0, 7), st.integers(0, 40) | st.integers(0, 2**32 - 1), max_size=3),
    st.just(80) | st.integers(0, 200),
)
def test_fuzzed_arf(tmp_path_factory, overrides, length):
    header_fields = dict(enumerate((0xBBBBBAAD, 2, 3, 4, 5, 2, 32, 0))) | overrides
    path = tmp_path_factory.getbasetemp() / "clip.arf"
    path.write_bytes((struct.pack(">8I", *header_fields.values()) + bytes(range(200)))[:length])
    try:
        frame = arf.read_frame(path, arf.read_header(path).frame_count - 1)
    except CmstError as error:
        assert path.name in str(error)
        assert overrides or length < 80
    else:
        assert frame.shape == (header_fields[2], header_fields[3])
        assert overrides or frame[0, 0] == 24 * 256 + 25


@given_seeded(st.tuples(*[st.floats(-50, 150) | st.floats()] * 4))
def test_clip_box_returns_intersection_with_image(box):
    expected = np.clip(box, 0, [64, 48, 64, 48])
    clipped = clip_box(box, 64, 48)
    if clipped is None:
        assert not math.isfinite(sum(box)) or min(expected[2:] - expected[:2]) <= 0.01
    else:
        assert list(clipped) == expected.tolist() and clip_box(clipped, 64, 48) == clipped


@given_seeded(st.integers(1, 8), st.integers(0, 6), st.integers(0, 4))
def test_orient_points_matches_orient_pixels(orientation, x, y):
    pixels = np.arange(35).reshape(5, 7)
    [point] = orient_points(
        np.array([[x + 0.5, y + 0.5]]), orientation, orient_size(7, 5, orientation)
    )
    assert orient_pixels(pixels, orientation)[int(point[1]), int(point[0])] == pixels[y, x]


def split_names(names, seed=0):
    dataset = RawDataset([Record(Path("root", name)) for name in names])
    splits = split_dataset(
        dataset, ThermalSettings(split_seed=seed), Path("root"), WarningCounter(), True
    )
    return [{record.path.as_posix()[5:] for record in records} for records in splits.values()]


@given_seeded(
    st.lists(st.integers(2, 20), min_size=3, max_size=12),
    st.sampled_from(["clip{}/{}.png", "clip{}_{}.png", "clip{}_{}_jpg.rf.abc.jpg"]),
    st.integers(0, 99),
)
def test_assigns_each_video_to_exactly_one_split(lengths, pattern, seed):
    videos = [{pattern.format(v, n) for n in range(length)} for v, length in enumerate(lengths)]
    names = sorted(set().union(*videos))
    splits = split_names(names, seed)
    assert all(splits) and sum(map(len, splits)) == len(names)
    assert all(any(video <= part for part in splits) for video in videos)
    assert split_names(names[::-1], seed) == splits


@given_seeded(st.integers(3, 400), st.integers(0, 99))
def test_splits_single_video_into_blocks_with_gaps(length, seed):
    parts = [
        {int(name[:-4]) for name in part}
        for part in split_names(map("{}.png".format, range(length)), seed)
    ]
    assert all(parts) and sum(map(len, parts)) >= 0.9 * length
    for first, second in ((0, 1), (0, 2), (1, 2)):
        assert min(abs(a - b) for a in parts[first] for b in parts[second]) > length // 100
    assert length < 30 or 0.1 <= len(parts[2]) / length <= 0.3


def test_split_depends_on_seed_and_rejects_too_few_frames():
    names = [f"{index}.png" for index in range(50)]
    assert split_names(names, 0) != split_names(names, 1)
    with pytest.raises(CmstError, match="too few frames"):
        split_names(names[:2])
