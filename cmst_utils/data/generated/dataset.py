"""Writing generated scenes to disk as raw datasets."""

from pathlib import Path

import numpy as np

from cmst_utils.data.generated.scenes import CLASSES, generate_scene
from cmst_utils.data.pixels.io import write_image
from cmst_utils.data.records import Box, RawDataset, Record
from cmst_utils.params.datasets import SceneSettings
from cmst_utils.structures.frames import SPLITS

_SUBSETS = (*SPLITS, "color")


def _write_scene(settings: SceneSettings, subset: str, index: int, directory: Path) -> Record:
    rng = np.random.default_rng([settings.seed, _SUBSETS.index(subset), index])
    scene = generate_scene(rng, settings.width, settings.height)
    name = f"{subset}_{index:05}"
    color_path = directory / "color" / f"{name}.png"
    boxes = [
        Box(CLASSES[label], tuple(box.tolist()), polygons=tuple(polygons))
        for label, box, polygons in zip(scene.labels, scene.boxes, scene.polygons, strict=True)
    ]
    write_image(color_path, scene.color)
    if subset == "color":
        return Record(color_path, boxes, label_file=directory)
    path = directory / "thermal" / color_path.name
    mask_path = directory / "masks" / color_path.name
    write_image(path, scene.thermal)
    write_image(mask_path, scene.mask)
    return Record(
        path, boxes, subset, name, visible=color_path, mask=mask_path, label_file=directory
    )


def write_scenes(settings: SceneSettings, directory: Path) -> tuple[RawDataset, RawDataset]:
    """Write a thermal dataset, and a color dataset of different scenes."""
    train, val, test, color = (
        [_write_scene(settings, subset, i, directory) for i in range(getattr(settings, subset))]
        for subset in _SUBSETS
    )
    return RawDataset(train + val + test, format="generated"), RawDataset(color, format="generated")
