"""Plots of training histories and of MLST policies."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cmst_utils.common.files import read_json
from cmst_utils.common.runtime import HISTORY_FILE
from cmst_utils.reporting.plots import style
from cmst_utils.stylizers.mlst.operations import MAX_MAGNITUDES, OPERATION_NAMES
from cmst_utils.stylizers.mlst.policy import Policy

SMOOTHING_WINDOW = 5  # history entries


def plot_training_curves(job_directories: Mapping[str, Path]) -> Figure:
    """Plot one subplot per logged metric, with one line per method."""
    histories = {}
    for method, job_directory in job_directories.items():
        history = pd.DataFrame(read_json(job_directory / HISTORY_FILE))
        steps = history.groupby("phase").step.diff().fillna(history.step).cumsum()
        histories[method] = history.drop(columns=["phase", "step"]).set_index(steps)
    metrics = list(dict.fromkeys(metric for history in histories.values() for metric in history))
    column_count = min(len(metrics), 4)
    size = (10 / max(column_count, 3), 2.7)
    figure, axes = style.create_wrapped_subplots(len(metrics), column_count, size)
    lines = {}
    for axis, metric in zip(axes, metrics, strict=True):
        for method, history in histories.items():
            if metric in history:
                values = history[metric].dropna().rolling(SMOOTHING_WINDOW, 1, center=True).mean()
                options = style.get_method_style(method) | {"markevery": max(1, len(values) // 5)}
                (lines[method],) = axis.plot(values, lw=1.2, **options)
        axis.set(title=metric.replace("_", " "), xlabel="step")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=min(len(lines), 6))
    return figure


def plot_policy_stages(policies: Mapping[str, Policy]) -> Figure:
    """Plot the probability that each stage selects and applies each operation."""
    figure, (axes,) = style.create_subplots(1, len(policies), (3.4, 3), sharey=True)
    for axis, (method, policy) in zip(axes, policies.items(), strict=True):
        probabilities = policy.chosen * policy.applied  # (stages, operations)
        axis.imshow(probabilities.T, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        for position, probability in np.ndenumerate(probabilities):
            if probability >= 0.005:
                color = "white" if probability > 0.55 else "black"
                axis.text(*position, f"{probability:.0%}", ha="center", va="center", color=color)
        axis.set_xticks(range(len(probabilities)), map(str, range(1, len(probabilities) + 1)))
        axis.set_yticks(range(len(OPERATION_NAMES)), OPERATION_NAMES)
        axis.set(title=method, xlabel="stage")
        axis.grid(False)
    return figure


def plot_policy_summary(policies: Mapping[str, Policy]) -> Figure:
    """Plot MLST's Figure 7. Magnitudes are divided by each operation's range, to fit one axis."""
    figure, ((usage_axis,), (magnitude_axis,)) = style.create_subplots(2, 1, (8, 2.4), sharex=True)
    width = 0.8 / len(policies)
    for index, (method, policy) in enumerate(policies.items()):
        summary = policy.summarize()
        color = style.get_method_style(method)["color"]
        positions = np.arange(len(OPERATION_NAMES)) - 0.4 + width * (index + 0.5)
        usage_axis.bar(positions, summary["expected_uses"], width, color=color, label=method)
        relative_magnitudes = summary["expected_magnitude"] / np.maximum(MAX_MAGNITUDES, 1)
        magnitude_axis.bar(positions, relative_magnitudes, width, color=color)
    usage_axis.set_ylabel("expected uses (Eq. 9)")
    magnitude_axis.set_ylabel("expected magnitude\n(Eq. 10) ÷ its range")
    magnitude_axis.set_xticks(range(len(OPERATION_NAMES)), OPERATION_NAMES)
    figure.legend(loc="outside upper center", ncols=len(policies))
    return figure
