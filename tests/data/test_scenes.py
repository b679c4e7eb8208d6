import cv2
import numpy as np
import pytest

from cmst_utils.data.generated.scenes import CLASSES, generate_scene
from cmst_utils.data.preparation.prepare import prepare_data
from cmst_utils.params.datasets import DataSettings
from cmst_utils.reporting.results.dataset_summary import create_dataset_table


@pytest.mark.parametrize(("width", "height"), [(160, 128), (32, 32), (48, 200), (300, 64)])
def test_boxes_masks_and_polygons_agree(width, height):
    scene = generate_scene(np.random.default_rng(1), width, height)
    assert scene.color.shape == (height, width, 3)
    assert scene.thermal.shape == (height, width)
    assert (scene.boxes >= 0).all()
    assert (scene.boxes[:, 2:] <= (width, height)).all()
    box_mask = np.zeros_like(scene.mask)
    for box, label, [polygon] in zip(scene.boxes, scene.labels, scene.polygons, strict=True):
        crop = np.s_[int(box[1]) : int(box[3]) + 1, int(box[0]) : int(box[2]) + 1]
        area = (scene.mask[crop] == label + 1).sum()
        assert area == pytest.approx(cv2.contourArea(polygon), rel=0.3, abs=8)
        box_mask[crop] = 1
    assert not scene.mask[box_mask == 0].any()


def test_thermal_intensity_depends_on_class_and_not_on_color():
    scenes = [generate_scene(np.random.default_rng(seed), 160, 128) for seed in range(24)]
    means = np.array([[s.thermal[s.mask == index].mean() for index in range(3)] for s in scenes])
    assert (means[:, 1] > means[:, 2]).all()
    assert (means[:, 2] > means[:, 0] + 30).all()
    brightness = [scene.color[scene.mask == 2].mean() for scene in scenes]
    assert abs(np.corrcoef(brightness, means[:, 2])[0, 1]) < 0.5


def test_generated_data_is_flagged_and_splits_are_independent(builder):
    def prepare_scenes(**overrides):
        scenes = {"train": 3, "val": 1, "test": 2, "color": 2, **overrides}
        return prepare_data(DataSettings(scenes=scenes), builder.root / "run")

    data = prepare_scenes()
    assert data.generated
    assert set(data.classes) == set(CLASSES)
    assert all("generated" in column for column in create_dataset_table(data))
    frames = [frame for frames in builder.get_splits(data) for frame in frames]
    assert all(frame.mask and frame.outlines for frame in frames)
    assert len({f.visible.digest for f in frames} | {f.image.digest for f in data.color}) == 8
    assert prepare_scenes(test=1).thermal.train.fingerprint == data.thermal.train.fingerprint
    assert prepare_scenes(seed=1).thermal.train.fingerprint != data.thermal.train.fingerprint
