"""COCO JSON, YOLO, Pascal VOC and unlabeled directories, with common formatting variations."""

import json
import shutil

import numpy as np
import pytest

from cmst_utils.common.errors import CmstError
from cmst_utils.data.pixels.io import read_mask
from cmst_utils.structures.frames import ANY_CLASS

YOLO_OBJECTS = [("person", [8, 12, 24, 36]), ("car", [40, 18, 56, 30])]
LABEL_FILE = "thermal/labels/train/train0.txt"


def write_coco(builder, rows=((1, [8, 12, 16, 24]),), **image_fields):
    for split in ("train", "val", "test"):
        builder.write_image(f"thermal/images/{split}.png")
        builder.write_coco(f"thermal/{split}.json", {f"images/{split}.png": rows}, **image_fields)


def write_voc(builder, *objects, **options):
    for split in ("train", "val", "test"):
        builder.write_image(f"thermal/JPEGImages/{split}.1.jpg")
        builder.write_voc(f"thermal/Annotations/{split}.1.xml", *objects, **options)
        builder.write_text(f"thermal/ImageSets/Main/{split}.txt", f"\ufeff{split}.1 \r\n\r\n")


def test_converts_yolo_boxes_to_pixels(builder):
    builder.write_yolo()
    data = builder.prepare()
    assert (data.thermal_format, builder.count_frames(data)) == ("yolo", [4, 1, 2])
    assert builder.list_objects(data.thermal.train) == YOLO_OBJECTS


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff0 0.25 0.5 0.25 0.5\r\n\r\n1 0.75 0.5 0.25 0.25",
        "0\t.25\t.5\t.25\t.5  \n# a car\n  1.0 7.5e-1 0.5 0.25 0.25 0.93\n",
        "0 0,25 0,5 0,25 0,5\n1;0,75;0,5;0,25;0,25\n",
        "0,0.25,0.5,0.25,0.5\r1, 0.75, 0.5, 0.25, 0.25\r",
        "0 .125 .25 .375 .25 .375 .75\n1 .625 .375 .875 .375 .875 .625 .625 .625 0.9\n",
    ],
)
def test_parses_yolo_row_variants(builder, text):
    builder.write_yolo()
    builder.write_text(LABEL_FILE, text)
    assert builder.list_objects(builder.prepare().thermal.train) == YOLO_OBJECTS


def test_drops_and_counts_invalid_boxes_without_dropping_image(builder):
    builder.write_yolo()
    rows = [
        "0 1 0.5 0.5 0.5",
        "0 2 2 .1 .1",
        "0 .5 .5 0 .1",
        "7 .5 .5 .1 .1",
        "0 nan .5 .1 .1",
        "0",
    ]
    builder.write_text(LABEL_FILE, "\n".join(rows))
    data = builder.prepare()
    assert builder.list_objects(data.thermal.train) == [("person", [48, 12, 64, 36])]
    assert builder.has_note(data, "clipped to the image: 1") and builder.has_note(
        data, "outside the image: 4"
    )
    assert builder.has_note(data, "not in the class list: 1")


def test_rejects_yolo_boxes_in_pixels(builder):
    for file in builder.write_yolo().rglob("labels/*/*.txt"):
        file.write_text("0 30 20 10 10")
    with pytest.raises(CmstError, match="fractions"):
        builder.prepare()


def test_rejects_normalized_coco_boxes(builder):
    write_coco(builder, [(1, [0.2, 0.2, 0.5, 0.5])])
    with pytest.raises(CmstError, match=r"within 2 pixels.*\.json"):
        builder.prepare()


def test_reads_empty_label_file_as_background_and_missing_as_unlabeled(builder):
    builder.write_yolo()
    builder.write_text(LABEL_FILE, "\n")
    for index in (1, 2):
        builder.create_path(f"thermal/labels/train/train{index}.txt").unlink()
    data = builder.prepare()
    assert [len(frame.boxes) for frame in data.thermal.train] == [0, 2]
    assert builder.list_stems(data.thermal.unlabeled) == ["train1", "train2"]
    data = builder.prepare(missing_labels="background")
    assert [len(frame.boxes) for frame in data.thermal.train] == [0, 0, 0, 2]
    assert builder.has_note(data, "missing label file, read as background: 2")
    assert builder.has_note(data, "empty labels, read as background: 1")


def test_reads_yolo_dataset_without_label_files_as_unlabeled(builder):
    root = builder.write_yolo()
    expected = builder.count_frames(builder.prepare())
    shutil.rmtree(root / "labels")
    data = builder.prepare()
    assert not data.has_labels
    assert builder.count_frames(data) == expected


def test_rejects_yolo_dataset_whose_label_files_match_no_image(builder):
    shutil.rmtree(builder.write_yolo() / "labels")
    builder.write_text("thermal/labels/train/renamed.txt", "0 0.5 0.5 0.2 0.2")
    with pytest.raises(CmstError, match="has a label file"):
        builder.prepare()


def test_system_files_and_special_characters_preserve_fingerprints(builder):
    expected = builder.list_fingerprints(builder.prepare(builder.write_yolo()))
    root = (builder.root / "thermal").rename(builder.root / "Wärme [1] #% & 熱")
    for name in ("images/train/._a.png", ".DS_Store", "__MACOSX/images/b.png", "images/Thumbs.db"):
        builder.write_text(root / name, "junk")
    builder.write_text(root / "labels/train/classes.txt", "person\ncar\n")
    builder.write_image(root / "images/train/train0.npy")
    (root / "images/loop").symlink_to(root)
    (root / "images/val/val0.png").rename(root / "images/val/a b*é.PNG")
    (root / "labels/val/val0.txt").rename(root / "labels/val/a b*e\u0301.txt")
    assert (
        builder.list_fingerprints(builder.prepare(root, output_directory="ré sultat [2]"))
        == expected
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.yaml", "\ufeffnames:\r\n  0: person\r\n  1: car\r\ntrain: C:\\set\\images\\train"),
        ("data.yaml", "names: [person, car, no]\ntrain: [list.txt]\nval: ../images/val"),
        ("classes.txt", "0 person\n1 car\n\n"),
    ],
)
def test_reads_yolo_config_variants(builder, name, text):
    (builder.write_yolo() / "data.yaml").unlink()
    builder.write_text(
        "thermal/list.txt", "".join(f"./images/train/train{i}.png\n" for i in range(4))
    )
    builder.write_text(f"thermal/{name}", text)
    data = builder.prepare()
    assert builder.count_frames(data) == [4, 1, 2]
    assert builder.list_objects(data.thermal.test) == YOLO_OBJECTS


def test_excludes_roboflow_copies_of_test_frame_from_training(builder):
    builder.write_text(
        "thermal/data.yaml", "train: ../train/images\nval: ../valid/images\nnames: ['dog']"
    )
    for index, name in enumerate(("train/a", "train/a", "train/c", "valid/b", "test/c")):
        split, stem = name.split("/")
        builder.write_image(f"thermal/{split}/images/{stem}_jpg.rf.{index}.jpg")
        builder.write_text(f"thermal/{split}/labels/{stem}_jpg.rf.{index}.txt", "0 .5 .5 .5 .5")
    assert builder.count_frames(builder.prepare()) == [2, 1, 1]


def test_reads_roboflow_coco_export(builder):
    for split in ("train", "valid", "test"):
        images = {
            builder.write_image(f"thermal/{split}/{split}_jpg.rf.1.jpg").name: [(1, [1, 2, 3, 4])]
        }
        builder.write_coco(f"thermal/{split}/_annotations.coco.json", images, {0: "dogs", 1: "dog"})
    data = builder.prepare()
    assert (data.classes, builder.count_frames(data)) == (("dog",), [1, 1, 1])


def test_parses_coco_polygons_crowds_and_string_values(builder):
    triangle = [8, 12, 24, 12, 24, 36]
    rows = [
        (1, [8, 12, 16, 24], {"segmentation": [triangle]}),
        ("2", ["1", "2", "3.5", "4"], {"segmentation": {"counts": "x", "size": [48, 64]}}),
        (1, [0, 0, 9, 9], {"iscrowd": 1}),
        (1, None),
    ]
    write_coco(builder, rows)
    train = builder.prepare().thermal.train
    assert builder.list_objects(train) == [("person", [8, 12, 24, 36]), ("car", [1, 2, 4.5, 6])]
    assert [[p.ravel().tolist() for p in polygons] for polygons in train[0].outlines] == [
        [triangle],
        [],
    ]
    assert train[0].ignored_boxes.tolist() == [[0, 0, 9, 9]]


@pytest.mark.parametrize("name", ["images\\train.png", "D:\\old\\train.png", "TRAIN.png"])
def test_resolves_windows_style_coco_file_names(builder, name):
    write_coco(builder)
    path = builder.write_coco("thermal/train.json", {name: [(1, [1, 2, 3, 4])]})
    path.write_text("\ufeff" + path.read_text(), encoding="utf-8")
    assert builder.list_stems(builder.prepare().thermal.train) == ["train"]


def test_reads_coco_pairs_masks_and_sequences(builder):
    color_image = builder.write_color_image("elsewhere/a.png")
    mask = builder.write_image("thermal/masks/a.png")
    write_coco(builder)
    image_fields = {"visible_file": "../elsewhere/a.png", "mask_file": "masks/a.png", "sequence": 7}
    builder.write_coco(
        "thermal/train.json", {"images/train.png": [(1, [1, 2, 3, 4])]}, **image_fields
    )
    frame = builder.prepare().thermal.train[0]
    assert (frame.visible.path, frame.mask.path, frame.sequence) == (color_image, mask, "7")
    builder.write_color_image("elsewhere/a.png")
    assert builder.prepare().thermal.train[0].visible.digest != frame.visible.digest


def test_rejects_missing_image_unless_skip_missing(builder):
    write_coco(builder)
    builder.write_coco(
        "thermal/train.json", {f"images/{n}.png": [(1, [1, 2, 3, 4])] for n in ("train", "x")}
    )
    with pytest.raises(CmstError, match=r"x\.png.*skip_missing"):
        builder.prepare()
    assert builder.count_frames(builder.prepare(skip_missing=True)) == [1, 1, 1]


def test_rejects_label_size_mismatch(builder):
    write_coco(builder, width=128, height=96)
    with pytest.raises(CmstError, match="drawn on a 128x96 image"):
        builder.prepare()


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b'{"images": [',
        b'{"images": [{"id": 1}]}',
        b'{"images": ' + b"[" * 100_000,
        json.dumps({"images": [{"id": 1, "file_name": "a"}] * 2}).encode(),
        '{"images": []}'.encode("utf-16"),
    ],
    ids=["empty", "truncated", "no file_name", "nested", "duplicate id", "utf-16"],
)
def test_invalid_json_error_names_file(builder, content):
    write_coco(builder)
    builder.create_path("thermal/train.json").write_bytes(content)
    with pytest.raises(CmstError, match=r"train\.json"):
        builder.prepare()


def test_rejects_oversized_label_file(builder):
    builder.write_yolo()
    with builder.create_path(LABEL_FILE).open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(CmstError, match="over the limit"):
        builder.prepare()


def test_rejects_directories_beyond_max_depth(builder):
    builder.write_image("thermal/" + "a/" * 40 + "frame.png")
    with pytest.raises(CmstError, match="32 directories deep"):
        builder.prepare()


def test_reads_voc_boxes_and_ignore_regions(builder):
    objects = [
        ("Person", (8, 12.5, 24, 36)),
        ("Person", (1, 1, 5, 5), "<difficult>1</difficult>"),
        ("DontCare", (2, 2, 6, 6)),
    ]
    write_voc(builder, *objects, size=(0, 0))
    data = builder.prepare(options={"classes": ["car", "person"]})
    assert (data.thermal_format, builder.count_frames(data)) == ("voc", [1, 1, 1])
    assert builder.list_objects(data.thermal.test) == [("person", [8, 12.5, 24, 36])]
    assert data.thermal.test[0].ignored_labels.tolist() == [1, ANY_CLASS]


def test_converts_one_based_voc_challenge_coordinates(builder):
    head = "<source><database>The VOC2007 Database</database></source>"
    write_voc(builder, ("person", (1, 1, 64, 48)), head=head)
    assert builder.list_objects(builder.prepare().thermal.train) == [("person", [0, 0, 64, 48])]


def test_matches_repeated_voc_stems_by_directory(builder):
    for video in range(4):
        builder.write_image(f"thermal/clip{video}/JPEGImages/0001.jpg")
        if video:
            builder.write_voc(
                f"thermal/clip{video}/Annotations/0001.xml", ("car", (video, 1, 9, 9))
            )
    data = builder.prepare(missing_labels="background")
    frames = [frame for frames in builder.get_splits(data) for frame in frames]
    left_edges = {frame.sequence[:5]: frame.boxes[:, 0].tolist() for frame in frames}
    assert left_edges == {"clip0": [], "clip1": [1], "clip2": [2], "clip3": [3]}


def test_reads_yolo_with_color_frames_and_masks(builder):
    builder.write_text("thermal/classes.txt", "person")
    for split in ("train", "val", "test"):
        builder.write_image(f"thermal/{split}/ir/a.png")
        builder.write_color_image(f"thermal/{split}/rgb/a.jpg")
        builder.write_image(f"thermal/{split}/masks/a.png", np.eye(48, 64, dtype=np.uint8))
        builder.write_text(f"thermal/{split}/labels/a.txt", "0 .5 .5 .5 .5")
    data = builder.prepare(color=None)
    frame = data.thermal.val[0]
    assert frame.visible.path == builder.root / "thermal/val/rgb/a.jpg"
    assert read_mask(frame.mask.path).sum() == 48
    assert (data.has_labels, data.classes, len(data.color)) == (True, ("person",), 0)


@pytest.mark.parametrize(
    ("thermal", "visible"), [("IR/{}.png", "RGB/{}.jpg"), ("{}_ir.png", "{}_rgb.jpg")]
)
def test_pairs_unlabeled_images_by_name(builder, thermal, visible):
    for index in range(10):
        builder.write_image("thermal/" + thermal.format(index))
        if index != 3:
            builder.write_color_image("thermal/" + visible.format(index))
    data = builder.prepare(color=None)
    pairs = [frame for frames in builder.get_splits(data) for frame in frames.pairs]
    assert (data.has_labels, sum(builder.count_frames(data)), len(pairs)) == (False, 10, 9)
    assert all(frame.visible.path.name[0] == frame.image.path.name[0] for frame in pairs)


def test_unlabeled_dataset_notes_skipped_steps(builder):
    for index in range(5):
        builder.write_image(f"thermal/{index}.png")
        builder.write_color_image(f"color/{index}.jpg")
    data = builder.prepare(color={"path": builder.root / "color"}, options={"classes": ["person"]})
    assert (data.has_labels, data.classes, len(data.color)) == (False, (), 5)
    assert builder.has_note(data, "steps that need labels are skipped")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"shapes": []}'),  # labelme
        ("a.xml", "<annotation><imagesize/><object><polygon/></object></annotation>"),  # LabelMe
        ("task.xml", '<annotations><image name="a.png"><box/></image></annotations>'),  # CVAT
        ("label_2/a.txt", "Car 0 0 0 8 12 24 36 0 0 0 0 0 0 0"),  # KITTI
        ("gt.txt", "1,1,8,12,16,24,1,1,1"),  # MOT
    ],
)
def test_rejects_unknown_label_format(builder, name, text):
    builder.write_image("thermal/a.png")
    builder.write_text(f"thermal/{name}", text)
    with pytest.raises(CmstError, match=f"{name} appears to contain labels in an unknown format"):
        builder.prepare()
    with pytest.raises(CmstError, match="Did you mean 'folder'"):
        builder.prepare(format="folders")
