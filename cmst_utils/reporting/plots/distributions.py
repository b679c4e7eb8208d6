"""Plots that compare the distributions of real and synthetic images."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cmst_utils.data.sampling import load_color
from cmst_utils.reporting.plots import style
from cmst_utils.reporting.results.dataset_summary import compute_object_sizes
from cmst_utils.structures.frames import FrameSet
from cmst_utils.stylizers.intensity import compute_channel_mean, compute_histogram

HISTOGRAM_SAMPLE_SIZE = 100  # images


def plot_data_histograms(thermal_frames: FrameSet, color_frames: FrameSet) -> Figure:
    """Plot the object size and intensity distributions of both domains."""
    figure, ((size_axis, intensity_axis),) = style.create_subplots(1, 2, (4.8, 3))
    edges = np.geomspace(2, 1024, 46)
    domains = [("thermal", thermal_frames, "black"), ("color", color_frames, style.PALETTE[1])]
    for domain, frames, color in domains:
        if frames.box_count:
            counts = np.histogram(compute_object_sizes(frames).clip(2, 1024), edges)[0]
            size_axis.stairs(counts / counts.sum(), edges, color=color, label=domain, lw=1.5)
        if frames:
            images = (load_color(frame, 640) for frame in frames.sample(HISTOGRAM_SAMPLE_SIZE, 0))
            histograms = [compute_histogram(compute_channel_mean(image)) for image in images]
            intensity_axis.plot(np.mean(histograms, axis=0), color=color, label=domain)
    size_axis.set(xscale="log", xlabel="object size (square root of box area, pixels)")
    size_axis.set(xticks=[4, 16, 64, 256, 1024], ylabel="fraction of objects")
    size_axis.xaxis.set_major_formatter("{x:.0f}")
    intensity_axis.set(xlabel="intensity (channel mean)", ylabel="fraction of pixels")
    intensity_axis.legend()
    return figure


def plot_cumulative_histograms(histograms: Mapping[str, np.ndarray]) -> Figure:
    """The area between a method's curve and the real frames' curve is their histogram distance."""
    figure, ((axis,),) = style.create_subplots(1, 1, (7, 3.4))
    for method, histogram in histograms.items():
        axis.plot(histogram.cumsum(), label=method, markevery=32, **style.get_method_style(method))
    axis.set(xlabel="intensity", ylabel="cumulative fraction of pixels")
    figure.legend(loc="outside right center")
    return figure


def plot_class_contrasts(realism: pd.DataFrame) -> Figure:
    """Plot each class's contrast. The dashed line marks the first row, that of the real frames."""
    columns = realism.filter(regex="^contrast_").columns
    column_count = min(len(columns), 4)
    size = (9 / max(column_count, 2), 0.9 + 0.26 * len(realism))
    figure, axes = style.create_wrapped_subplots(len(columns), column_count, size, sharey=True)
    for axis, column in zip(axes, columns, strict=True):
        axis.axvline(0, color="black", lw=0.6)
        axis.axvline(realism[column].iloc[0], color="black", ls="--", lw=0.8)
        for index, (method, value) in enumerate(zip(realism.method, realism[column], strict=True)):
            axis.plot(value, index, **style.get_method_style(method))
        axis.set_yticks(range(len(realism)), realism.method)
        axis.set(title=column.removeprefix("contrast_"), ylim=(len(realism) - 0.5, -0.5))
        axis.set_xlabel("intensity of object minus surroundings")
    return figure


def plot_embedding(points_by_kind: Mapping[str, Sequence[Sequence[float]]]) -> Figure:
    """Plot MLST's Figure 8, from the (N, 2) points of four kinds of image."""
    figure, ((axis,),) = style.create_subplots(1, 1, (7.5, 4.5))
    series = zip(points_by_kind.items(), style.PALETTE[:4], "os^x", strict=True)
    for (kind, points), color, marker in series:
        axis.scatter(*np.transpose(points), s=14, alpha=0.7, color=color, marker=marker, label=kind)
    axis.set(xticks=[], yticks=[], xlabel="UMAP 1", ylabel="UMAP 2")
    figure.legend(loc="outside right center")
    return figure
