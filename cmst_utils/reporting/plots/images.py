"""Image grids: previews, galleries and detections. Intensities are displayed without rescaling."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from cmst_utils.data.sampling import load_color, load_gray, load_visible
from cmst_utils.reporting.plots.style import IMAGE_AXES, PALETTE, create_subplots
from cmst_utils.structures.detections import Detections
from cmst_utils.structures.frames import Frame, FrameSet
from cmst_utils.study.study import Study
from cmst_utils.stylizers.base import Stylizer
from cmst_utils.stylizers.rendering import load_stylized_image

MAX_SIZE = 640  # pixels on the longer edge, at which images are stylized and displayed
FIGURE_WIDTH = 10  # inches
MIN_DISPLAY_SCORE = 0.25
CLASS_COLORS = [PALETTE[index] for index in (1, 5, 2, 4, 3, 0)]  # light ones first, for dark frames
IGNORE_COLOR = "#777777"


def plot_image_grid(rows: Mapping[str, Sequence[np.ndarray]]) -> tuple[Figure, np.ndarray]:
    """Plot each non-empty entry as a labeled row of (H, W) or (H, W, 3) uint8 images."""
    rows = {label: images for label, images in rows.items() if len(images)}
    column_count = max(map(len, rows.values()))
    aspect = np.median([image.shape[0] / image.shape[1] for row in rows.values() for image in row])
    width = FIGURE_WIDTH / max(column_count, 3)
    size = (width, width * np.clip(aspect, 0.6, 1) + 0.05)
    figure, axes = create_subplots(len(rows), column_count, size, subplot_kw=IMAGE_AXES)
    for row_axes, (label, images) in zip(axes, rows.items(), strict=True):
        for axis, image in zip(row_axes, images, strict=False):
            axis.imshow(image, cmap="gray", vmin=0, vmax=255)
        row_axes[0].set_ylabel(label)
    return figure, axes


def _get_class_color(label: int) -> str:
    return CLASS_COLORS[int(label) % len(CLASS_COLORS)]


def _plot_box(axis: Axes, frame: Frame, box: np.ndarray, color: str, style: str = "-") -> None:
    """Plot an xyxy `box`, in `frame`'s pixels, over the resized image in `axis`."""
    scale_factor = axis.images[0].get_size()[1] / frame.width
    left, top, right, bottom = box * scale_factor - 0.5
    size = right - left, bottom - top
    axis.add_patch(Rectangle((left, top), *size, fill=False, ec=color, ls=style, lw=1.1))


def plot_ground_truth(axis: Axes, frame: Frame) -> None:
    for box, label in zip(frame.boxes, frame.labels, strict=True):
        _plot_box(axis, frame, box, _get_class_color(label))
    for box in frame.ignored_boxes:
        _plot_box(axis, frame, box, IGNORE_COLOR, ":")


def add_class_legend(figure: Figure, classes: Sequence[str]) -> None:
    if classes:
        lines = [Line2D([], [], color=_get_class_color(label)) for label in range(len(classes))]
        lines.append(Line2D([], [], color=IGNORE_COLOR, ls=":"))
        figure.legend(lines, [*classes, "ignored"], loc="outside lower center", ncols=8)


def sample_examples(frames: FrameSet, count: int) -> FrameSet:
    """Return a deterministic sample, restricted to frames with boxes if there are any."""
    return (frames.with_frames(f for f in frames if len(f.boxes)) or frames).sample(count, 0)


def load_real_examples(study: Study, count: int) -> list[np.ndarray]:
    return [load_gray(f, MAX_SIZE) for f in sample_examples(study.data.thermal.train, count)]


def plot_box_previews(thermal: FrameSet, color: FrameSet, count: int = 4) -> Figure:
    samples = {"thermal": sample_examples(thermal, count), "color": sample_examples(color, count)}
    rows = {name: [load_color(f, MAX_SIZE) for f in frames] for name, frames in samples.items()}
    figure, axes = plot_image_grid(rows)
    for row_axes, frames in zip(axes, samples.values(), strict=False):
        for axis, frame in zip(row_axes, frames, strict=False):
            plot_ground_truth(axis, frame)
    add_class_legend(figure, thermal.classes)
    return figure


def plot_gallery(study: Study, methods: Sequence[str], count: int = 5) -> Figure:
    """Plot MLST's Figure 5: the same images stylized by each method, above unpaired real frames."""
    frames = sample_examples(study.get_color_frames(), count)
    rows = {"color image": [load_color(frame, MAX_SIZE) for frame in frames]}
    for method in methods:
        stylizer = study.load_stylizer(method)
        rng = np.random.default_rng(0)
        frames = sample_examples(study.get_color_frames(method), count)
        rows[method] = [load_stylized_image(stylizer, MAX_SIZE, frame, rng)[0] for frame in frames]
    return plot_image_grid(rows | {"real frames": load_real_examples(study, count)})[0]


def plot_pair_gallery(
    pairs: FrameSet, stylizers: Mapping[str, Stylizer], title: str, count: int = 5
) -> Figure:
    """Plot Suárez and Sappa's Figures 2 to 4: each method's output above the thermal frame."""
    frames = pairs.sample(count, 0)
    rng = np.random.default_rng(0)
    rows = {"color frame": [load_visible(frame, MAX_SIZE) for frame in frames]}
    for method, stylizer in stylizers.items():
        rows[method] = [stylizer(image, rng=rng) for image in rows["color frame"]]
    figure, _ = plot_image_grid(rows | {"true thermal": [load_gray(f, MAX_SIZE) for f in frames]})
    figure.suptitle(title)
    return figure


def plot_detections(
    frames: FrameSet, detections_by_method: Mapping[str, Sequence[Detections]], count: int = 4
) -> Figure:
    """Plot the ground truth of `count` frames above each method's detections in them."""
    examples = sample_examples(frames, count)
    images = [load_gray(frame, MAX_SIZE) for frame in examples]
    figure, axes = plot_image_grid(dict.fromkeys(["ground truth", *detections_by_method], images))
    for frame, (truth_axis, *method_axes) in zip(examples, axes.T, strict=True):
        plot_ground_truth(truth_axis, frame)
        for axis, frame_detections in zip(method_axes, detections_by_method.values(), strict=True):
            detections = frame_detections[frames.frames.index(frame)]
            detections = detections[detections.scores >= MIN_DISPLAY_SCORE]
            for box, label in zip(detections.boxes, detections.labels, strict=True):
                _plot_box(axis, frame, box, _get_class_color(label))
    add_class_legend(figure, frames.classes)
    return figure
