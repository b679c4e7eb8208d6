"""Reader output for labeling tools' exports, partly labeled data and ambiguous labels."""

import json
import time

import pytest

from cmst_utils.common.errors import CmstError
from cmst_utils.data.readers import read_raw_dataset
from cmst_utils.params.datasets import ColorSettings, ThermalSettings

ROW = "0 0.5 0.5 0.25 0.5"
ROW_CORNERS = (0.375, 0.25, 0.625, 0.75)
PERSON = (1, [8, 12, 16, 24])
CAR = (2, [1, 2, 3, 4])
VOC_PERSON = ("person", (8, 12, 24, 36))
RLE = {"segmentation": {"counts": [5, 5], "size": [48, 64]}, "iscrowd": 1}


def touch_files(builder, *names):
    """Readers list images without decoding them."""
    for name in names:
        builder.create_path(name).touch()


def read_dataset(builder, path="", **settings):
    return read_raw_dataset(builder.root / path, ThermalSettings(**settings))


def get_labels(builder, dataset):
    """Map each image's relative path to its class names, or to None if it is unlabeled."""
    return {
        record.path.relative_to(builder.root).as_posix(): (
            [box.name for box in record.boxes] if record.label_file else None
        )
        for record in dataset.records
    }


def get_splits(builder, dataset):
    return {r.path.relative_to(builder.root).as_posix(): r.split for r in dataset.records}


def has_note(dataset, text):
    return any(text in note for note in dataset.notes)


def write_yolo_frame(builder, row=ROW, config="names: [person, car]"):
    touch_files(builder, "images/a.png")
    builder.write_text("labels/a.txt", row)
    builder.write_text("data.yaml", config)


@pytest.mark.parametrize(
    ("declaration", "columns"),
    [
        ("kpt_shape: [3, 2]", "0.5 0.3 0.45 0.7 0.55 0.7"),
        ("kpt_shape: [2, 2]", "0.5 0.3 0.45 0.7"),
        ("kpt_shape: [2, 3]", "0.5 0.3 2 0 0 0 0.9"),
        ("task: detect", "0.9 17"),
        ("task: detect", "-0.7"),
        ("", "0.9"),
        ("", "17"),
    ],
)
def test_yolo_extra_columns_keep_the_box_and_are_counted(builder, declaration, columns):
    write_yolo_frame(builder, f"{ROW} {columns}", f"names: [person]\n{declaration}")
    dataset = read_dataset(builder)
    assert [(box.corners, box.polygons) for box in dataset.records[0].boxes] == [(ROW_CORNERS, ())]
    assert has_note(dataset, "read as boxes, without their")


@pytest.mark.parametrize(
    ("declaration", "columns", "message"),
    [
        ("", "0.5 0.3 0.45 0.7 0.55 0.7", "polygon, or a box followed by pose"),
        ("", "0.5 0.3 2 0.9 0.9 1 0 0 0", "polygon, or a box followed by pose"),
        ("", "0.5 0.3 0.98 0.45 0.7 0.61", "polygon, or a box followed by pose"),
        ("", "0.9 17", "polygon, or a box followed by pose"),
        ("", "-0.7", "rotation angle or a score"),
        ("kpt_shape: [17, 3]", "0.5 0.3 2", "kpt_shape declares 51"),
    ],
)
def test_rejects_ambiguous_yolo_rows(builder, declaration, columns, message):
    write_yolo_frame(builder, f"{ROW} {columns}", f"names: [person]\n{declaration}")
    with pytest.raises(CmstError, match=rf"a\.txt, line 1 .*{message}"):
        read_dataset(builder)


@pytest.mark.parametrize(
    ("declaration", "row", "expected"),
    [
        ("", "0 0.5 0.4 0.6 0.5 0.5 0.6 0.4 0.5", (0.4, 0.4, 0.6, 0.6)),
        ("task: segment", f"{ROW} 0.5 0.3 0.45 0.7", (0.25, 0.3, 0.5, 0.7)),
    ],
)
def test_converts_yolo_polygons_to_enclosing_boxes(builder, declaration, row, expected):
    write_yolo_frame(builder, row, f"names: [person]\n{declaration}")
    assert read_dataset(builder).records[0].boxes[0].corners == expected


@pytest.mark.parametrize(
    ("name", "template"), [("labels/classes.txt", "{}\n{}"), ("data.yaml", "names: [{}, {}]")]
)
def test_class_lists_apply_per_directory(builder, name, template):
    for split, names in (("train", ("person", "car")), ("test", ("car", "person"))):
        touch_files(builder, f"{split}/images/a.png")
        builder.write_text(f"{split}/labels/a.txt", ROW)
        builder.write_text(f"{split}/{name}", template.format(*names))
    expected = {"train/images/a.png": ["person"], "test/images/a.png": ["car"]}
    assert get_labels(builder, read_dataset(builder)) == expected
    touch_files(builder, "val/images/a.png")
    builder.write_text("val/labels/a.txt", ROW)
    with pytest.raises(CmstError, match=r"'car' in .*test.* and 'person' in .*train"):
        read_dataset(builder)


def test_conflicting_class_lists_are_rejected_unless_the_path_selects_one(builder):
    write_yolo_frame(builder)
    builder.write_text("labels/classes.txt", "Pedestrian")
    assert get_labels(builder, read_dataset(builder)) == {"images/a.png": ["Pedestrian"]}
    builder.write_text("labels/classes.txt", "car\nperson")
    with pytest.raises(CmstError, match=r"classes\.txt and 'person' in .*data\.yaml"):
        read_dataset(builder)
    assert get_labels(builder, read_dataset(builder, "data.yaml")) == {"images/a.png": ["person"]}


def write_yolo_splits(builder, config):
    for split in ("train", "holdout"):
        touch_files(builder, f"images/{split}/a.png")
        builder.write_text(f"labels/{split}/a.txt", ROW)
    builder.write_text("data.yaml", f"names: [person]\n{config}")


@pytest.mark.parametrize(
    "entry", ["val: images/holdot", "test: images/tset", "val: val/images", "val: labels/holdout"]
)
def test_rejects_mistyped_split_path(builder, entry):
    write_yolo_splits(builder, f"train: images/train\n{entry}")
    with pytest.raises(CmstError, match=rf"data\.yaml has `{entry}`"):
        read_dataset(builder)


@pytest.mark.parametrize(
    "config",
    [
        "path: images\ntrain: train\nval: holdout",
        "path: /old/set\ntrain: Images/Train\nvalidation: images/holdout\ntest:",
        "train: images/train\nval: images/holdout\ntest: ../test/images",
    ],
)
def test_resolves_split_paths_of_moved_dataset(builder, config):
    write_yolo_splits(builder, config)
    expected = {"images/train/a.png": "train", "images/holdout/a.png": "val"}
    assert get_splits(builder, read_dataset(builder)) == expected


def test_reads_label_studio_yolo_export(builder):
    touch_files(builder, "images/a.png")
    builder.write_text("labels/a.txt", ROW)
    builder.write_text("classes.txt", "person")
    builder.write_json("notes.json", {"categories": [{"id": 0, "name": "person"}], "info": {}})
    dataset = read_dataset(builder)
    assert (dataset.format, get_labels(builder, dataset)) == ("yolo", {"images/a.png": ["person"]})


def test_darknet_lists_override_directory_names(builder):
    builder.write_text("obj.names", "person")
    for stem, split in (("a", "train"), ("b", "valid")):
        touch_files(builder, f"obj_train_data/{stem}.png")
        builder.write_text(f"obj_train_data/{stem}.txt", ROW)
        builder.write_text(f"{split}.txt", f"data/obj_train_data/{stem}.png")
    assert list(get_splits(builder, read_dataset(builder)).values()) == ["train", "val"]


def test_reads_partly_labeled_yolo(builder):
    builder.write_text("data.yaml", "names: [person]\ntrain: train.txt")
    builder.write_text("train.txt", "images/train/a.png")
    frames = ["images/train/a.png", "images/train/b.png", "images/train/c.png"]
    frames += ["images/test/d.png", "unlabeled/a.png"]
    touch_files(builder, *frames, "previews/e.jpg", "images/train/c_depth.png", "logo.png")
    builder.write_text("labels/train/a.txt", ROW)
    builder.write_text("labels/train/b.txt", "")
    builder.write_text("labels/train/deleted.txt", ROW)
    builder.write_text("runs/detect/labels/c.txt", ROW)
    dataset = read_dataset(builder)
    assert get_labels(builder, dataset) == dict(
        zip(frames, [["person"], [], None, None, None], strict=True)
    )
    assert get_splits(builder, dataset)["images/test/d.png"] == "test"
    assert has_note(dataset, "no image has their stem: 1 (first: labels/train/deleted.txt)")
    assert has_note(dataset, "in another directory: 1 (first: runs/detect/labels/c.txt)")


def test_matches_yolo_labels_per_camera(builder):
    builder.write_text("classes.txt", "person\ncar")
    touch_files(builder, "ir/a.png", "ir/b.png", "rgb/a.png", "rgb/b.png")
    builder.write_text("labels_ir/a.txt", ROW)
    for stem in "ab":
        builder.write_text(f"labels_rgb/{stem}.txt", "1 .5 .5 .1 .1")
    assert get_labels(builder, read_dataset(builder)) == {"ir/a.png": ["person"], "ir/b.png": None}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("images/a.jpg", r"a\.jpg or .*a\.png"),
        ("images/a.txt", r"images/a\.txt or .*labels/a\.txt"),
    ],
)
def test_rejects_duplicate_stem(builder, name, message):
    write_yolo_frame(builder)
    touch_files(builder, name)
    with pytest.raises(CmstError, match=message):
        read_dataset(builder)


def test_rejects_second_format_with_more_annotations(builder):
    write_yolo_frame(builder)
    builder.write_voc("Annotations/a.xml", VOC_PERSON)
    assert has_note(read_dataset(builder), "'yolo' format are not read")
    builder.write_text("labels/a.txt", f"{ROW}\n1 .1 .1 .1 .1")
    with pytest.raises(CmstError, match="Set format to voc or yolo"):
        read_dataset(builder)
    for dataset in (read_dataset(builder, format="yolo"), read_dataset(builder, "data.yaml")):
        assert get_labels(builder, dataset) == {"images/a.png": ["person", "car"]}


@pytest.mark.parametrize("template", ["{}/0", "JPEGImages\\{}\\0.png", "/old/Annotations/{}/0.xml"])
def test_voc_lists_match_directories(builder, template):
    for camera, split in (("north", "train"), ("south", "val")):
        touch_files(builder, f"JPEGImages/{camera}/0.png")
        builder.write_voc(f"Annotations/{camera}/0.xml", VOC_PERSON)
        builder.write_text(f"ImageSets/Main/{split}.txt", template.format(camera))
    expected = {"JPEGImages/north/0.png": "train", "JPEGImages/south/0.png": "val"}
    assert get_splits(builder, read_dataset(builder)) == expected
    builder.write_text("ImageSets/Main/val.txt", "0")
    with pytest.raises(CmstError, match=r"val\.txt could refer to .*north.* or .*south"):
        read_dataset(builder)


def test_voc_split_lists_apply_per_directory(builder):
    for task, split in (("one", "train"), ("two", "test")):
        touch_files(builder, f"{task}/JPEGImages/0.png")
        builder.write_voc(f"{task}/Annotations/0.xml", VOC_PERSON)
        builder.write_text(f"{task}/ImageSets/Main/{split}.txt", "0")
    assert list(get_splits(builder, read_dataset(builder)).values()) == ["train", "test"]


def test_reads_partly_labeled_voc(builder):
    frames = ["JPEGImages/one/0.png", "JPEGImages/one/1.png", "JPEGImages/two/2.png"]
    touch_files(builder, *frames, "SegmentationClass/one/0.png")
    builder.write_voc("Annotations/one/0.xml", VOC_PERSON)
    builder.write_voc("Annotations/one/1.xml")
    builder.write_voc("Annotations/one/2.xml", VOC_PERSON)
    builder.write_text("ImageSets/Main/train.txt", "one/0\none/1")
    dataset = read_dataset(builder)
    assert get_labels(builder, dataset) == dict(zip(frames, [["person"], [], None], strict=True))
    assert has_note(dataset, "1 (first: Annotations/one/2.xml)")


def test_converts_cvat_rotated_boxes_to_enclosing_boxes(builder):
    touch_files(builder, "voc/a.png", "coco/a.png")
    rotation = "<attribute><name>rotation</name><value>90</value></attribute>"
    builder.write_voc("voc/a.xml", (*VOC_PERSON, f"<attributes>{rotation}</attributes>"))
    builder.write_coco("coco/a.json", {"a.png": [(*PERSON, {"attributes": {"rotation": 90.0}})]})
    for name in ("voc", "coco"):
        assert read_dataset(builder, name).records[0].boxes[0].corners == pytest.approx(
            (4, 16, 28, 32)
        )


def test_coco_files_with_different_classes_are_merged(builder):
    touch_files(builder, "a.png")
    builder.write_coco("cars.json", {"a.png": [CAR]})
    builder.write_coco("people.json", {"a.png": [PERSON]})
    builder.write_coco("people_train.json", {"a.png": [PERSON]})
    dataset = read_dataset(builder)
    assert [record.split for record in dataset.records] == ["train"]
    assert get_labels(builder, dataset) == {"a.png": ["car", "person"]}
    assert has_note(dataset, "merged from cars.json and people.json: 1")


@pytest.mark.parametrize("old_rows", [[], [(1, [9, 12, 16, 24])], [PERSON, CAR]])
def test_rejects_conflicting_coco_files(builder, old_rows):
    touch_files(builder, "a.png", "b.png")
    builder.write_coco("train.json", {"a.png": [PERSON], "b.png": [PERSON]})
    builder.write_coco("train_old.json", {"a.png": old_rows, "b.png": [PERSON]})
    with pytest.raises(CmstError, match=r"train\.json and .*train_old\.json both list .*a\.png"):
        read_dataset(builder)
    assert get_labels(builder, read_dataset(builder, "train.json"))["a.png"] == ["person"]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(*PERSON, RLE)], [False]),
        ([CAR, (*PERSON, RLE | {"attributes": {"occluded": False}})], [False, False]),
        ([CAR, (*PERSON, RLE)], [False, True]),
    ],
    ids=["only masks", "cvat attributes", "ms coco crowd"],
)
def test_interprets_iscrowd_of_rle_masks(builder, rows, expected):
    touch_files(builder, "a.png")
    builder.write_coco("instances.json", {"a.png": rows})
    dataset = read_dataset(builder)
    assert [box.ignore for box in dataset.records[0].boxes] == expected
    assert has_note(dataset, "iscrowd = 1")


def test_coco_annotations_without_an_image_are_counted(builder):
    touch_files(builder, "a.png")
    content = json.loads(
        builder.write_coco("a.json", {"a.png": [PERSON], "b.png": [CAR, CAR]}).read_text()
    )
    builder.write_json("a.json", content | {"images": content["images"][:1]})
    assert has_note(read_dataset(builder), "no image has their image_id: 2")
    builder.write_json("a.json", content | {"images": [{"id": 9, "file_name": "a.png"}]})
    with pytest.raises(CmstError, match=r"No annotation in .*a\.json"):
        read_dataset(builder)


def test_coco_keypoints_are_read_if_there_is_no_detection_file(builder):
    touch_files(builder, "images/a.png")
    builder.write_coco("annotations/person_keypoints_default.json", {"a.png": [PERSON]})
    assert get_labels(builder, read_dataset(builder)) == {"images/a.png": ["person"]}


def test_reads_partly_labeled_coco(builder):
    labels = {"images/v1/a.png": ["person"], "images/v1/b.png": [], "images/v1/c.png": None}
    other_labels = {"images/v1/d.png": ["car"], "images/v1/e.png": None, "images/v2/a.png": None}
    touch_files(
        builder, *labels, *other_labels, "rgb/v1/c.png", "masks/v1/c.png", "figures/plot.png"
    )
    touch_files(builder, "images/v1/a.tiff", "images/v1/c.tiff", "images/previews/c.jpg")
    builder.write_coco("train.json", {"v1/a.png": [PERSON], "v1/b.png": []})
    builder.write_coco("val.json", {"v1/d.png": [CAR]})
    builder.write_coco("test.json", {"v1/e.png": []})
    dataset = read_dataset(builder)
    assert get_labels(builder, dataset) == labels | other_labels
    assert has_note(dataset, "remove those from `images`): 1 (first: b.png)")
    assert get_labels(builder, read_dataset(builder, "train.json")) == labels


def test_missing_coco_image_does_not_resolve_to_other_directory(builder):
    touch_files(builder, "images/v1/0.png", "images/v2/1.png")
    builder.write_coco("a.json", {"v2/0.png": [PERSON]})
    assert get_labels(builder, read_dataset(builder))["v2/0.png"] == ["person"]


@pytest.mark.parametrize("layout", ["one file", "file per video"])
def test_repeated_stems_resolve_in_linear_time(builder, layout):
    def measure_seconds(video_count):
        names = [f"video_{index}" for index in range(video_count)]
        touch_files(builder, *(f"{video_count}/images/{name}/0.png" for name in names))
        if layout == "one file":
            builder.write_coco(
                f"{video_count}/a.json", {f"{name}/0.png": [PERSON] for name in names}
            )
        for name in names if layout == "file per video" else ():
            builder.write_coco(f"{video_count}/annotations/{name}.json", {"0.png": [PERSON]})
        start = time.process_time()
        dataset = read_dataset(builder, str(video_count))
        seconds = time.process_time() - start
        assert {r.path.parent.name for r in dataset.records if r.boxes} == set(names)
        return seconds

    assert measure_seconds(800) < 30 * measure_seconds(80) + 0.5


def test_reads_bdd100k_per_image_json(builder):
    box = {"category": "person", "box2d": {"x1": 8, "y1": 12, "x2": 24, "y2": 36}}
    lane = {"category": "lane/road curb", "poly2d": []}
    for stem, objects, time_of_day in (
        ("a", [box, lane], "day"),
        ("b", [lane], "day"),
        ("c", [], "night"),
    ):
        touch_files(builder, f"images/100k/train/{stem}.jpg")
        content = {
            "name": stem,
            "frames": [{"objects": objects}],
            "attributes": {"timeofday": time_of_day},
        }
        builder.write_json(f"labels/100k/train/{stem}.json", content)
    dataset = read_raw_dataset(builder.root, ColorSettings(skip_night=True))
    expected = {"images/100k/train/a.jpg": ["person"], "images/100k/train/b.jpg": []}
    assert get_labels(builder, dataset) == expected
    assert has_note(dataset, "such as lanes: 2") and has_note(dataset, "skip_night: 1")


def test_reads_m3fd_scene_directories(builder):
    for index, scene in enumerate(("Day/Pier", "Night/Pier", "Night/Depot")):
        touch_files(builder, f"{scene}/Ir/{index}.png", f"{scene}/Vis/{index}.png")
        if index < 2:
            builder.write_voc(f"{scene}/Annotation/{index}.xml", VOC_PERSON)
    records = read_dataset(builder).records
    assert {r.sequence: len(r.boxes) if r.label_file else None for r in records} == {
        "Day/Pier": 1,
        "Night/Pier": 1,
        "Night/Depot": None,
    }
    assert all(record.visible.parents[1] == record.path.parents[1] for record in records)


@pytest.mark.parametrize(("train_stems", "expected"), [("01", False), ("02", True)])
def test_tardal_split_leaks_only_if_it_divides_a_scene(builder, train_stems, expected):
    for stem in "0123":
        touch_files(builder, f"ir/{stem}.png", f"vi/{stem}.png")
        builder.write_text(f"labels/{stem}.txt", ROW)
    builder.write_text("meta/train.txt", "\n".join(train_stems))
    builder.write_text("meta/val.txt", "\n".join(sorted(set("0123") - set(train_stems))))
    scenes = [{"name": f"S{i}", "range": [{"min": i, "max": i + 1}]} for i in (0, 2)]
    builder.write_json("meta/scenario.json", [{"name": "Day", "scene": scenes}])
    dataset = read_dataset(builder)
    assert [record.sequence for record in dataset.records] == ["Day/S0"] * 2 + ["Day/S2"] * 2
    assert dataset.split_leaks == expected


@pytest.mark.parametrize("name", ["kaist_annotations_test20.json", "improved.json", "a/test.json"])
def test_kaist_json_is_recognized_by_content(builder, name):
    touch_files(builder, "images/set07/V001/lwir/I00019.jpg")
    builder.write_text("annotations_paired/set07/V001/lwir/I00019.txt", "% bbGt version=3")
    content = {
        "images": [{"id": 0, "im_name": "set07/V001/I00019"}],
        "annotations": [{"image_id": i, "category_id": 1, "bbox": PERSON[1]} for i in (0, 0, 1)],
        "categories": [{"id": 1, "name": "person"}],
    }
    builder.write_json(name, content)
    dataset = read_dataset(builder)
    assert list(get_labels(builder, dataset).values()) == [["person", "person"]]
    assert has_note(dataset, "'annotations_paired'") and has_note(dataset, "their image_id: 1")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("clip.MP4", r"Video files .*clip\.MP4.*Extract their frames"),
        ("images/a.heic", r"unsupported image suffix .*a\.heic"),
        ("frames.zip", r"1 \.zip\. Unpack"),
    ],
)
def test_error_for_directory_without_images_names_cause(builder, name, message):
    touch_files(builder, name)
    with pytest.raises(CmstError, match=message):
        read_dataset(builder)


@pytest.mark.parametrize("name", ["labels/a.txt", "data.yaml", "train.json"])
def test_utf16_files_are_rejected(builder, name):
    write_yolo_frame(builder)
    builder.create_path(name).write_text("names", encoding="utf-16")
    with pytest.raises(CmstError, match=f"{name} as UTF-8"):
        read_dataset(builder)
