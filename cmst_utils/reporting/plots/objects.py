"""Plots of the thermal signatures, rendering stages and training tiles of `mlst_object`."""

import numpy as np
from matplotlib.figure import Figure

from cmst_utils.data.sampling import load_color
from cmst_utils.reporting.plots import images
from cmst_utils.reporting.plots.style import IMAGE_AXES, create_subplots
from cmst_utils.study.study import Study
from cmst_utils.stylizers.intensity import compute_channel_mean
from cmst_utils.stylizers.object_aware.compositor import TileCompositor
from cmst_utils.stylizers.object_aware.cutouts import extract_instances
from cmst_utils.stylizers.object_aware.stylizer import ObjectStylizer, list_visible_instances

MAX_CLASSES = 8
RELATIVE_TILE_SIZE = 0.4  # of a frame's longer edge


def plot_patterns(stylizer: ObjectStylizer, count: int = 6) -> Figure:
    """Plot each class's mean pattern, followed by those of `count` instances."""
    by_class = dict(zip(stylizer.classes[:MAX_CLASSES], stylizer.signatures, strict=False))
    figure, axes = create_subplots(len(by_class), count + 1, (1.35, 1.6), subplot_kw=IMAGE_AXES)
    limit = max(np.quantile(np.abs(signatures.patterns), 0.98) for signatures in by_class.values())
    for row_axes, (class_name, signatures) in zip(axes, by_class.items(), strict=True):
        patterns = [signatures.patterns.mean(0), *signatures.patterns]
        sizes = [np.median(signatures.sizes, axis=0), *signatures.sizes]
        for axis, pattern, (width, height) in zip(row_axes, patterns, sizes, strict=False):
            image = axis.imshow(pattern, "RdBu_r", vmin=-limit, vmax=limit, aspect=height / width)
        row_axes[0].set_ylabel(class_name)
    axes[0, 0].set_title("mean")
    figure.colorbar(image, ax=axes, label="intensity above surroundings", aspect=12)
    return figure


def plot_stages(study: Study, stylizer: ObjectStylizer, count: int = 4) -> Figure:
    """Plot `count` color images after each rendering stage, above unpaired real frames."""
    rng = np.random.default_rng(0)
    columns = []
    for frame in images.sample_examples(study.get_color_frames(), count):
        rgb = load_color(frame, images.MAX_SIZE)
        gray = compute_channel_mean(rgb)
        cutouts = extract_instances(rgb, gray, frame, stylizer.mean_masks)
        instances = list_visible_instances(frame, gray, cutouts)
        columns.append([rgb, *stylizer.render_stages(gray, instances, rng)])
    labels = ["color image", "1. background", "2. heat", "3. sensor"]
    rows = dict(zip(labels, zip(*columns, strict=True), strict=True))
    real_images = images.load_real_examples(study, count)
    return images.plot_image_grid({**rows, "real frames": real_images})[0]


def plot_tiles(study: Study, stylizer: ObjectStylizer, count: int = 6) -> Figure:
    """Plot two rows of training tiles with their boxes, above crops of the labeled frames."""
    labeled_frames = study.sample_labeled_frames(study.frame_counts[0], study.params.seeds[0])
    compositor = TileCompositor(stylizer, study.get_color_frames(), labeled_frames)
    rng = np.random.default_rng(0)
    size = np.full(2, RELATIVE_TILE_SIZE)
    rows = {name: [compositor(size, rng) for _ in range(count)] for name in ("tiles", "more tiles")}
    rows["real"] = [compositor.sample_real_crop(size, rng) for _ in range(count)]
    image_rows = {name: [image for image, _ in tiles] for name, tiles in rows.items()}
    figure, axes = images.plot_image_grid(image_rows)
    frames = [frame for tiles in rows.values() for _, frame in tiles]
    for axis, frame in zip(axes.flat, frames, strict=True):
        axis.set_autoscale_on(False)
        images.plot_ground_truth(axis, frame)
    images.add_class_legend(figure, stylizer.classes)
    return figure
