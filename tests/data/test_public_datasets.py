"""The public datasets' readers, on small datasets in the publishers' layouts."""

import struct
from pathlib import Path

import numpy as np
import pytest
import yaml

from cmst_utils.common.errors import CmstError
from cmst_utils.data.pixels.io import read_gray, read_mask
from cmst_utils.data.preparation.prepare import prepare_thermal
from cmst_utils.params.datasets import DataSettings, ThermalSettings

XYWH = [8, 12, 16, 24]
CORNERS = [8, 12, 24, 36]
KAIST_TAGS = ("x", "y", "w", "h")


def load_preset(name):
    """Return a preset's data settings as arguments for `builder.prepare`."""
    content = yaml.safe_load((Path(__file__).parents[2] / "params" / f"{name}.yaml").read_text())
    DataSettings(**{key: content[key] for key in ("thermal", "color", "classes")})
    thermal = {key: value for key, value in content["thermal"].items() if key != "path"}
    return {**thermal, "options": {"classes": content["classes"]}}


def generate_raw_frame(builder):
    return 7000 + 4 * builder.generate_pixels().astype(np.uint16)


def list_all_frames(builder, data):
    return [frame for frames in builder.get_splits(data) for frame in frames]


def list_source_directories(builder):
    """Return the names of the directories that the prepared training frames were read from."""
    lines = (builder.root / "run/thermal/train.txt").read_text().splitlines()
    return {Path(line).parent.name for line in lines}


def test_reads_flir_v1(builder):
    names = {1: "person", 2: "bicycle", 3: "car", 17: "dog", 18: "horse"}
    for split, numbers in (("train", range(1, 5)), ("val", [5, 6]), ("video", [7])):
        directory = f"thermal/FLIR_ADAS_1_3/{split}"
        stems = [f"FLIR_{n:05}" for n in numbers]
        for stem in stems:
            builder.write_image(f"{directory}/thermal_8_bit/{stem}.jpeg")
            builder.write_image(
                f"{directory}/thermal_16_bit/{stem}.tiff",
                generate_raw_frame(builder),
                compression="tiff_lzw",
            )
            builder.write_color_image(f"{directory}/Annotated_thermal_8_bit/{stem}.jpeg")
            builder.write_color_image(f"{directory}/RGB/{stem}.jpg", (90, 80))
        images = {f"thermal_8_bit/{stem}.jpeg": [(17, XYWH)] for stem in stems}
        builder.write_coco(f"{directory}/thermal_annotations.json", images, names)
    data = builder.prepare(**load_preset("flir"))
    assert (data.thermal_format, builder.count_frames(data), data.stretch) == (
        "flir",
        [3, 1, 2],
        None,
    )
    assert builder.list_stems(data.thermal.test) == ["FLIR_00005", "FLIR_00006"]
    assert builder.list_objects(data.thermal.test) == [("dog", CORNERS)]
    assert not data.thermal.train.pairs
    assert builder.prepare(bit_depth=16).stretch is not None
    assert list_source_directories(builder) == {"thermal_16_bit"}


@pytest.mark.parametrize("prefix", ["data/", ""])
def test_reads_flir_v2(builder, prefix):
    for part in ("images_{}_train", "images_{}_val", "video_{}_test"):
        stem = f"video-{part[-3:]}-frame-000123-x"
        for camera in ("thermal", "rgb"):
            directory = f"thermal/FLIR_ADAS_v2/{part.format(camera)}"
            (builder.write_color_image if camera == "rgb" else builder.write_image)(
                f"{directory}/data/{stem}.jpg"
            )
            rows = [(2, XYWH), (4, [0, 0, 9, 9])]
            builder.write_coco(
                f"{directory}/coco.json", {f"{prefix}{stem}.jpg": rows}, {2: "bike", 4: "motor"}
            )
            builder.write_json(f"{directory}/index.json", {"frames": []})
        builder.write_image(
            f"thermal/FLIR_ADAS_v2/{part.format('thermal')}/analyticsData/{stem}.tiff",
            generate_raw_frame(builder),
        )
    data = builder.prepare(**load_preset("flir_v2"))
    assert (data.thermal_format, builder.count_frames(data)) == ("flir_v2", [1, 1, 1])
    assert builder.list_objects(data.thermal.val) == [("bicycle", CORNERS)]
    assert (data.thermal.val[0].sequence, len(data.thermal.val[0].ignored_boxes)) == ("val", 1)
    data = builder.prepare(bit_depth=16, color={"path": builder.root / "thermal"})
    assert list_source_directories(builder) == {"analyticsData"}
    assert [frame.image.path.parts[-3] for frame in data.color] == ["images_rgb_train"]


def test_reads_aligned_flir(builder):
    stems = [f"FLIR_{number:05}" for number in range(4)]
    for stem in stems:
        builder.write_image(f"thermal/align/JPEGImages/{stem}_PreviewData.jpeg")
        builder.write_color_image(f"thermal/align/JPEGImages/{stem}_RGB.jpg")
        builder.write_image(f"thermal/align/JPEGImages/{stem}_mask.jpg")
        builder.write_color_image(f"thermal/align/AnnotatedImages/{stem}_PreviewData.jpeg")
        builder.write_voc(f"thermal/align/Annotations/{stem}_PreviewData.xml", ("car", CORNERS))
    builder.write_text(
        "thermal/align/align_train.txt", "".join(f"{s}_PreviewData\n" for s in stems[:3])
    )
    builder.write_text("thermal/align/align_validation.txt", f"{stems[3]}_PreviewData")
    data = builder.prepare(**load_preset("flir"))
    assert (data.thermal_format, builder.count_frames(data)) == ("flir_aligned", [2, 1, 1])
    assert data.thermal.test[0].visible.path.name == "FLIR_00003_RGB.jpg"
    assert builder.list_objects(data.thermal.test) == [("car", CORNERS)]


@pytest.fixture
def kaist_frames(builder):
    """Write 2 frames for each of 3 videos. The split lists contain only frame 19."""
    videos = ("set00/V000", "set03/V000", "set09/V001")
    for name in (f"{video}/{{}}I{frame:05}" for video in videos for frame in (18, 19)):
        builder.write_image(f"thermal/images/{name.format('lwir/')}.jpg")
        builder.write_color_image(f"thermal/images/{name.format('visible/')}.jpg")
    builder.write_text("thermal/imageSets/train-all-02.txt", "set00/V000/I00019\nset03/V000/I00019")
    builder.write_text("thermal/imageSets/test-all-20.txt", "set09/V001/I00019\n")
    return [f"{video}/I{frame:05}" for video in videos for frame in (18, 19)]


@pytest.mark.parametrize("dialect", ["xywh", "corners", "bbgt", "paired"])
def test_kaist_label_formats_are_equivalent(builder, kaist_frames, dialect):
    for name in kaist_frames:
        if dialect in ("bbgt", "paired"):
            rows = "person 8 12 16 24 2 0 0 0 0 0 0\npeople 8 12 16 24 0 0 0 0 0 0 0\n"
            rows += "person 8 12 16 24 0 0 0 0 0 1 0\n"
            label_name = name.replace("/I", "/lwir/I") if dialect == "paired" else name
            builder.write_text(f"thermal/annotations/{label_name}.txt", f"% bbGt version=3\n{rows}")
            builder.write_text(f"thermal/annotations/{name.replace('/I', '/visible/I')}.txt", "%")
        else:
            box = XYWH if dialect == "xywh" else CORNERS
            tags = {"tags": KAIST_TAGS} if dialect == "xywh" else {}
            objects = ("person", box, "<occlusion>2</occlusion>"), ("people", box), ("cyclist", box)
            builder.write_voc(f"thermal/annotations-xml-new/{name}.xml", *objects, **tags)
    data = builder.prepare(**load_preset("kaist"))
    frame = data.thermal.test[0]
    assert (data.thermal_format, builder.count_frames(data)) == ("kaist", [1, 1, 1])
    assert builder.list_objects(data.thermal.test) == [("person", CORNERS)]
    assert (frame.ignored_boxes.tolist(), frame.occluded) == ([CORNERS] * 2, (0,))
    assert frame.sequence == "set09/V001"
    assert frame.visible.path == builder.root / "thermal/images/set09/V001/visible/I00019.jpg"


def test_kaist_prefers_sanitized_and_improved_labels_and_their_lists(builder, kaist_frames):
    for name in kaist_frames:
        builder.write_voc(f"thermal/xml/{name}.xml", ("person", (1, 1, 5, 5)), tags=KAIST_TAGS)
    for name in kaist_frames[::2]:
        label_set = "improved" if "set09" in name else "sanitized"
        rows = "% bbGt version=3\nperson 8 12 16 24 0 0 0 0 0 0 0\nperson?a 1 1 5 5 0 0 0 0 0 0 0"
        builder.write_text(f"thermal/{label_set}/{name.replace('/', '_')}.txt", rows)
    for frames in builder.get_splits(builder.prepare()):
        assert (builder.list_stems(frames), builder.list_objects(frames)) == (
            ["I00018"],
            [("person", CORNERS)],
        )
    assert builder.list_stems(builder.prepare(labels="xml").thermal.test) == ["I00019"]


def test_reads_kaist_json(builder, kaist_frames):
    box = {"image_id": 0, "category_id": 1, "bbox": XYWH, "height": 24, "occlusion": 0}
    content = {
        "images": [{"id": 0, "im_name": "set09/V001/I00019"}],
        "annotations": [{**box, "ignore": 0}, {**box, "ignore": 1}],
        "categories": [{"id": 1, "name": "person"}],
    }
    builder.write_json("thermal/KAIST_annotation.json", content)
    data = prepare_thermal(
        ThermalSettings(path=builder.root / "thermal"), ["person"], builder.root / "o"
    )
    assert (builder.list_objects(data.test), len(data.test[0].ignored_boxes)) == (
        [("person", CORNERS)],
        1,
    )


def test_reads_camel(builder):
    layouts = {1: "Seq1/ir", 2: "seq2/images", 3: "sequence_3/IR/nested", 13: "Seq13/IR-13"}
    for video, directory in layouts.items():
        for frame in (1, 2):
            builder.write_image(f"thermal/{directory}/{frame:06}.jpg")
        rows = "2\t4\t18\t8.0\t12\t16\t24\r\n2\t5\t1\n9\t4\t1\t8\t12\t16\t24\n"
        builder.write_text(f"thermal/{directory.split('/')[0]}/Seq{video}-IR.txt", rows)
    color_image = builder.write_color_image("thermal/Seq1/Vis-1/000002.jpg")
    data = builder.prepare(**load_preset("camel"))
    assert (data.thermal_format, builder.count_frames(data)) == ("camel", [4, 2, 2])
    assert builder.has_note(data, "not an official split") and builder.has_note(
        data, "missing frame: 4"
    )
    test = builder.prepare(test_sequences=["seq1"]).thermal.test
    assert [builder.list_objects(test, index) for index in (0, 1)] == [[], [("dog", CORNERS)]]
    assert test[1].visible.path == color_image
    with pytest.raises(CmstError, match="no sequence 'Seq4'"):
        builder.prepare(test_sequences=["Seq4"])


def write_clip(builder, name, target_type, distance, first_frame=1, footer=b"", has_metrics=True):
    frames = [generate_raw_frame(builder) for _ in range(12)]
    header = struct.pack(">8I", 0xBBBBBAAD, 2, 48, 64, 5, len(frames), 40, 16 if footer else 0)
    body = b"".join(frame.astype(">u2").tobytes() + footer for frame in frames)
    builder.create_path(f"thermal/cegr/arf/{name}.arf").write_bytes(header + bytes(8) + body)
    updates = "".join(
        f'TgtUpd\n{{\n Keyword "Frame #{first_frame + index}"\n Tgt\n {{\n PlyId "054"\n'
        f' TgtType "{target_type}"\n Range {distance}\n PixLoc {16 + index} 24\n }}\n}}\n'
        for index in range(len(frames))
    )
    builder.write_text(
        f"thermal/cegr/agt/{name}.agt", f"Agt\n{{\nPrjSect\n{{\n}}\nTgtSect\n{{{updates}}}}}"
    )
    rows = [f"s,,b,cegr,2003,{n + 1},54,1,,{8 + n},12,1,1,1,1,1,1,1" for n in range(len(frames))]
    builder.write_text(f"thermal/Metric/{name}.bbox_met", "\n".join(rows) if has_metrics else "")
    return frames


def test_reads_dsiac(builder):
    frames = write_clip(
        builder, "cegr02003_0001", "PICKUP", 1012.5, first_frame=1800, footer=b"footer"
    )
    write_clip(builder, "cegr02013_0002", "SUV", 3540)
    write_clip(builder, "cegr02002_0001", "MAN", 500)
    write_clip(builder, "cegr02015_0002", "SUV", 4000)
    write_clip(builder, "cegr02003_0011", "T72", 1000)
    write_clip(builder, "cegr02003_0099", "SUV", 1000, has_metrics=False)
    data = builder.prepare(**load_preset("dsiac"), test_sequences="cegr02003_0001")
    test = data.thermal.test
    assert (data.thermal_format, builder.count_frames(data)) == ("dsiac", [2, 2, 2])
    assert [builder.list_objects(test, i) for i in (0, 1)] == [
        [("car", CORNERS)],
        [("car", [18, 12, 34, 36])],
    ]
    assert (read_gray(test[1].image.path) == data.stretch.apply(frames[10])).all()
    for reason in ("farther than 3500 m: 1", "no person or civilian vehicle: 1", "no boxes: 1"):
        assert builder.has_note(data, reason)


def test_reads_m3fd(builder):
    for index in range(10):
        gray = np.dstack([builder.generate_pixels()] * 3)
        builder.write_image(f"thermal/M3FD_Detection/Ir/{index:05}.png", gray)
        builder.write_color_image(f"thermal/M3FD_Detection/Vis/{index:05}.png")
        builder.write_voc(f"thermal/M3FD_Detection/Annotation/{index:05}.xml", ("People", CORNERS))
    builder.write_image("thermal/M3FD_Fusion/Ir/00000.png")
    builder.write_color_image("thermal/M3FD_Fusion/Vis/00000.png")
    data = builder.prepare(**load_preset("m3fd"))
    assert (data.thermal_format, builder.count_frames(data)) == ("m3fd", [7, 1, 2])
    assert all(
        "Detection" in frame.visible.path.parts[-3] for frame in list_all_frames(builder, data)
    )
    assert builder.list_objects(data.thermal.train) == [("person", CORNERS)]


def test_tardal_class_order_has_lamp_before_motorcycle(builder):
    for index in range(5):
        builder.write_image(f"thermal/ir/{index:05}.png")
        builder.write_color_image(f"thermal/vi/{index:05}.png")
        builder.write_text(f"thermal/labels/{index:05}.txt", "1 .5 .5 .5 .5\n3 .5 .5 .5 .5")
    builder.write_text("thermal/meta/train.txt", "00000.png\n00001.png\n00002.png\n00003.png")
    builder.write_text("thermal/meta/val.txt", "00004.png")
    data = builder.prepare(split="official")
    assert builder.list_stems(data.thermal.test) == ["00004"]
    assert set(data.class_mapping.query("side == 'thermal'")["source name"]) == {"Car", "Lamp"}
    assert builder.has_note(builder.prepare(), "so it is not used")


def test_llvip_color_domain_excludes_held_out_scenes(builder):
    for split, stems in (("train", ["010001", "010002", "020001", "020002"]), ("test", ["190001"])):
        for stem in stems:
            builder.write_image(f"thermal/LLVIP/infrared/{split}/{stem}.jpg")
            builder.write_color_image(f"thermal/LLVIP/visible/{split}/{stem}.jpg")
            builder.write_voc(f"thermal/LLVIP/Annotations/{stem}.xml", ("person", CORNERS))
    data = builder.prepare(**load_preset("llvip"), color={"path": builder.root / "thermal"})
    assert (data.thermal_format, builder.count_frames(data)) == ("llvip", [2, 2, 1])
    assert len({stem[:2] for stem in builder.list_stems(data.thermal.val)}) == 1
    assert [frame.image for frame in data.color] == [frame.visible for frame in data.thermal.train]


def test_splits_msrs_by_blocks_and_reads_labels_or_masks(builder):
    mask = np.zeros((48, 64), np.uint8)
    mask[12:36, 8:24] = 2
    mask[:4, 40:] = 4
    names = [f"{'test' if n % 4 == 0 else 'train'}/{{}}{n:05}{'DN'[n % 2]}" for n in range(20)]
    for name in names:
        builder.write_image(f"thermal/MSRS/{name.format('ir/')}.png")
        builder.write_color_image(f"thermal/MSRS/{name.format('vi/')}.png")
        builder.write_image(f"thermal/MSRS/{name.format('Segmentation_labels/')}.png", mask)
    builder.write_image("thermal/MSRS/detection/ir/1.png")
    builder.write_text("thermal/MSRS/detection/labels/1.txt", "0 .5 .5 .5 .5")
    data = builder.prepare(**load_preset("msrs"))
    assert (data.thermal_format, builder.count_frames(data)) == ("msrs", [14, 2, 4])
    assert len({int(stem[:5]) // 2 for stem in builder.list_stems(data.thermal.test)}) == 2
    assert builder.list_objects(data.thermal.test) == [("person", CORNERS)]
    assert all(frame.visible and frame.mask for frame in list_all_frames(builder, data))
    for name in names:
        for camera, label in (("fusion", 0), ("infrared", 2), ("visible", 1)):
            builder.write_text(
                f"thermal/boxes/{camera}/{name.format('')}.txt", f"{label} .25 .5 .25 .5"
            )
    data = builder.prepare(split="official")
    assert (len(data.thermal.test), builder.list_objects(data.thermal.test)) == (
        5,
        [("car", CORNERS)],
    )
    assert builder.has_note(data, "adjacent frames in different splits")


def test_reads_one_copy_of_hit_uav(builder):
    for split in ("train", "val", "test"):
        for copy in ("normal_xml", "rotate_xml"):
            builder.write_image(f"thermal/{copy}/JPEGImages/0_{split}.jpg")
            objects = ("Person", CORNERS), ("OtherVehicle", (1, 1, 5, 5))
            builder.write_voc(f"thermal/{copy}/Annotations/0_{split}.xml", *objects)
            builder.write_text(f"thermal/{copy}/ImageSets/Main/{split}.txt", f"0_{split}")
        builder.write_image(f"thermal/normal_json/{split}/0_{split}.jpg")
        content = {
            "images": [{"id": 0, "filename": f"0_{split}.jpg"}],
            "annotation": [{"image_id": 0, "category_id": 0, "bbox": XYWH}],
            "categories": [{"id": 0, "name": "Person"}],
        }
        builder.write_json(f"thermal/normal_json/annotations/{split}.json", content)
    data = builder.prepare(**load_preset("hit_uav"))
    assert (data.thermal_format, builder.count_frames(data)) == ("hit_uav", [1, 1, 1])
    assert data.thermal.test[0].ignored_labels.tolist() == [data.classes.index("car")]
    assert builder.list_objects(builder.prepare("thermal/normal_json").thermal.test) == [
        ("person", CORNERS)
    ]


def test_reads_thermalworld(builder):
    temperatures = np.full((48, 64), -3.5, np.float32)
    temperatures[12:36, 8:24] = 30.25
    for name in ("train/{}/1", "train/{}/2", "train/{}/3", "test/{}/1"):
        builder.write_color_image(f"thermal/{name.format('TV')}.png")
        builder.write_image(
            f"thermal/{name.format('IR_32')}.npy",
            builder.generate_pixels().astype(np.float32) / 5 - 10,
        )
        builder.write_image(f"thermal/{name.format('LABEL_TEMP')}.npy", temperatures)
    data = builder.prepare(color=None)
    assert (data.thermal_format, builder.count_frames(data)) == ("thermalworld", [2, 1, 1])
    assert list_source_directories(builder) == {"IR_32"}
    assert len(data.thermal.train.pairs) == 2
    assert ((read_mask(data.thermal.test[0].mask.path) > 0) == (temperatures > 0)).all()


def test_reads_ms_coco_training_instances_without_copying(builder):
    builder.write_yolo()
    names = {1: "person", 8: "truck", 17: "cat"}
    for split in ("train2017", "val2017"):
        images = {
            f"{split}1.jpg": [(1, XYWH), (8, XYWH)],
            f"{split}2.jpg": [(17, XYWH)],
            "3.jpg": [],
        }
        for name in images:
            builder.write_image(f"coco/{split}/{name}")
        for task in ("instances", "person_keypoints", "captions"):
            builder.write_coco(f"coco/annotations/{task}_{split}.json", images, names)
    options = {"classes": ["person", "car"]}
    color = builder.prepare(color={"path": builder.root / "coco"}, options=options).color
    assert [frame.image.path for frame in color] == [builder.root / "coco/train2017/train20171.jpg"]
    assert color[0].ignored_labels.tolist() == [1]
    assert [path.name for path in (builder.root / "run/color").iterdir()] == ["train.json"]
    color_settings = {"path": builder.root / "coco/annotations/instances_val2017.json"}
    assert builder.prepare(color=color_settings).color[0].image.path.name == "val20171.jpg"


def test_reads_bdd100k(builder):
    builder.write_yolo()
    box = dict(zip(("x1", "y1", "x2", "y2"), CORNERS, strict=True))
    labels = [{"category": name, "box2d": box} for name in ("pedestrian", "rider")]
    labels.append({"category": "lane", "poly2d": []})
    frames = [
        {"name": "a-1.jpg", "attributes": {"timeofday": "daytime"}, "labels": labels},
        {"name": "b-1.jpg", "attributes": {"timeofday": "night"}, "labels": labels},
        {"name": "c-1.jpg", "attributes": {"timeofday": "daytime"}},
    ]
    for frame in frames:
        for size in ("100k", "10k"):
            builder.write_color_image(f"bdd100k/images/{size}/train/{frame['name']}")
    builder.write_json("bdd100k/labels/det_20/det_train.json", frames)
    builder.write_json(
        "bdd100k/labels/det_20/det_val.json", [{"name": "absent.jpg", "labels": labels}]
    )
    color = builder.prepare(color={"path": builder.root / "bdd100k"}).color
    assert (len(color), builder.list_objects(color)) == (2, [("person", CORNERS)])
    assert color[0].ignored_boxes.tolist() == [CORNERS]
    assert (
        len(builder.prepare(color={"path": builder.root / "bdd100k", "skip_night": True}).color)
        == 1
    )
