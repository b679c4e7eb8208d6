"""Plots of the detection benchmark's results."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cmst_utils.reporting.plots.style import create_subplots, get_method_style
from cmst_utils.reporting.results.gains import SETTING_COLUMNS

METRIC_LABELS = {
    "histogram_distance": "histogram distance\n(lower is better)",
    "kernel_distance": "kernel distance\n(lower is better)",
    "contrast_error": "error in class contrast\n(lower is better)",
    "psnr": "PSNR, dB\n(higher is better)",
}
MIN_AXIS_SPAN = 0.04  # mAP; prevents autoscaling from exaggerating small differences


def _expand_limits(low: float, high: float) -> tuple[float, float]:
    margin = max(0, MIN_AXIS_SPAN - (high - low)) / 2
    return low - margin, high + margin


def plot_scores_and_gains(detection: pd.DataFrame, summary: pd.DataFrame) -> Figure:
    """Plot each seed's score beside the mean gain over real-only training and its interval."""
    size = (5, 1 + 0.32 * len(summary))
    figure, ((score_axis, gain_axis),) = create_subplots(1, 2, size, sharey=True)
    trials = detection.groupby(SETTING_COLUMNS)
    labels = []
    show_mix = summary.synthetic_per_batch.replace(0, np.nan).nunique() > 1
    for index, (_, row) in enumerate(summary.iterrows()):
        scores = trials.get_group(tuple(row[SETTING_COLUMNS])).map50
        style = get_method_style(row.method)
        score_axis.plot(scores, [index] * len(scores), ls="", alpha=0.7, **style)
        gain_axis.plot([row.gain_low, row.gain_high], [index] * 2, color=style["color"])
        gain_axis.plot(row.gain, index, **style)
        mix = f", {row.synthetic_per_batch} in 8" if show_mix and row.synthetic_per_batch else ""
        frames = f", {row.real_frames} labeled" if summary.real_frames.nunique() > 1 else ""
        labels.append(row.method + mix + frames)
    score_axis.set_yticks(range(len(summary)), labels)
    score_axis.set(xlabel="test mAP@0.5, each seed", ylim=(len(summary) - 0.5, -0.5))
    gain_axis.axvline(0, color="black", lw=0.8)
    suffix = ", with 95% interval" if summary.gain_low.notna().any() else " (one seed)"
    gain_axis.set_xlabel(f"gain over real-only{suffix}")
    for axis in (score_axis, gain_axis):
        axis.set_xlim(_expand_limits(*axis.get_xlim()))
        axis.locator_params("x", nbins=6)
    return figure


def plot_learning_curves(summary: pd.DataFrame) -> Figure:
    """Plot each method's score against the number of labeled frames."""
    figure, ((axis,),) = create_subplots(1, 1, (8, 4.2))
    mix_indices = summary.groupby(["method", "real_frames"]).cumcount()
    for (method, mix_index), rows in summary.groupby(["method", mix_indices], sort=False):
        rows = rows.sort_values("real_frames")
        mixes = " or ".join(map(str, rows.synthetic_per_batch.unique()))
        style = get_method_style(method) | {"ls": ["-", "--", ":", "-."][mix_index % 4]}
        label = method if mixes == "0" else f"{method}, {mixes} in 8"
        axis.errorbar(rows.real_frames, rows.map50, rows.map50_sd.fillna(0), label=label, **style)
    frame_counts = sorted(summary.real_frames.unique())
    axis.set(xscale="log", xlabel="labeled frames", ylabel="test mAP@0.5, ± std over seeds")
    axis.set_xticks(frame_counts, map(str, frame_counts))
    axis.minorticks_off()
    axis.set_ylim(_expand_limits(*axis.get_ylim()))
    figure.legend(loc="outside right upper")
    return figure


def plot_predictors(table: pd.DataFrame) -> Figure:
    """Plot each proxy metric against the gain in mAP, with their rank correlation over methods."""
    metrics = [name for name in METRIC_LABELS if name in table and table[name].notna().any()]
    size = (10.5 / max(len(metrics), 3), 3.7)
    figure, (axes,) = create_subplots(1, len(metrics), size, sharey=True)
    for axis, metric in zip(axes, metrics, strict=True):
        axis.axhline(0, color="black", lw=0.8)
        lines = [
            axis.plot(row[metric], row.gain, ls="", ms=7, **get_method_style(row.method))[0]
            for _, row in table.iterrows()
        ]
        points = table[[metric, "gain"]].dropna()
        if len(points) > 2 and (points.nunique() > 1).all():
            correlation = points.corr("spearman").iloc[0, 1]
            axis.set_title(f"Spearman ρ = {correlation:+.2f}\nover {len(points)} methods")
        axis.set_xlabel(METRIC_LABELS[metric])
        axis.locator_params("x", nbins=4)
    axes[0].set(ylabel="gain in test mAP@0.5", ylim=_expand_limits(*axes[0].get_ylim()))
    figure.legend(lines, table.method, loc="outside lower center", ncols=7)
    return figure
