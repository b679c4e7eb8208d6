"""Each method's score and its gain over real-only training, with confidence intervals."""

import numpy as np
import pandas as pd
from scipy import stats

from cmst_utils.stylizers.registry import BASELINE

SETTING_COLUMNS = ["dataset", "method", "real_frames", "synthetic_per_batch"]
CONFIDENCE_LEVEL = 0.95
SATURATION_THRESHOLD = 0.98  # mAP@0.5
HELPED = "helped"
HURT = "hurt"
NOT_SIGNIFICANT = "no difference shown"


def compute_interval(differences: np.ndarray) -> tuple[float, float]:
    """Return Student's t interval for the mean, or NaNs for fewer than two `differences`."""
    if len(differences) < 2:
        return np.nan, np.nan
    margin = stats.t.ppf((1 + CONFIDENCE_LEVEL) / 2, len(differences) - 1) * stats.sem(differences)
    return differences.mean() - margin, differences.mean() + margin


def summarize_scores(detection: pd.DataFrame) -> pd.DataFrame:
    """Return one row per setting. Gains pair each trial with the real-only trial of its seed."""
    keys = ["dataset", "real_frames", "seed"]
    baseline = detection[detection.method == BASELINE][[*keys, "map50"]]
    paired = detection.merge(baseline, "left", keys, suffixes=("", "_baseline"), validate="m:1")
    rows = []
    for setting, trials in paired.groupby(SETTING_COLUMNS, sort=False):
        row = dict(zip(SETTING_COLUMNS, setting, strict=True))
        row |= {"seeds": len(trials), "map50": trials.map50.mean(), "map50_sd": trials.map50.std()}
        row |= trials[["map50_95", "val_map50"]].mean().to_dict()
        gains = (trials.map50 - trials.map50_baseline)[trials.method != BASELINE].dropna()
        low, high = compute_interval(gains.to_numpy())
        verdict = HELPED if low > 0 else HURT if high < 0 else NOT_SIGNIFICANT
        row |= {"gain": gains.mean(), "gain_low": low, "gain_high": high}
        rows.append(row | {"verdict": verdict if len(gains) else "", "note": trials.note.iloc[0]})
    return pd.DataFrame(rows)


def select_best_by_validation(summary: pd.DataFrame) -> pd.Series:
    """Return the row with the highest `val_map50`, or the first row if all are NaN."""
    return summary.iloc[summary.val_map50.fillna(0).argmax()]


def format_gain(gain: float) -> str:
    return f"{gain:+z.3f}"


def format_frame_count(count: object) -> str:
    return "1 labeled frame" if count == 1 else f"{count} labeled frames"


def format_interval(row: pd.Series) -> str | None:
    return None if np.isnan(row.gain_low) else f"{row.gain_low:+z.3f} to {row.gain_high:+z.3f}"


def format_conclusions(summary: pd.DataFrame) -> list[str]:
    """Return one paragraph per `real_frames` value, for the method with the best validation mAP."""
    groups = summary.groupby("real_frames", sort=False)
    return [f"With {format_frame_count(n)}, {_format_conclusion(rows)}" for n, rows in groups]


def _format_conclusion(rows: pd.DataFrame) -> str:
    mixed = rows[rows.synthetic_per_batch > 0]
    baseline_scores = rows.map50[rows.method == BASELINE]
    if mixed.empty or baseline_scores.empty:
        best = select_best_by_validation(rows)
        missing = "a method that uses synthetic images" if mixed.empty else f"'{BASELINE}'"
        return (
            f"{best.method} scores {best.map50:.3f} mAP@0.5 on the test frames. "
            f"To learn whether synthetic images help, add {missing} to methods."
        )
    best = select_best_by_validation(mixed)
    outcome = f"synthetic images {best.verdict}"
    if best.verdict == NOT_SIGNIFICANT:
        outcome = "no difference was shown between training with and without synthetic images"
    bounds = format_interval(best)
    interval = f"{CONFIDENCE_LEVEL:.0%} interval {bounds}" if bounds else "one seed, so no interval"
    selection = "Validation mAP selects" if best.val_map50 >= 0 else "The first listed is"
    text = (
        f"{outcome}. {selection} {best.method}, at {best.synthetic_per_batch} in 8, among the "
        f"methods that use them. On the test frames it scores {best.map50:.3f} mAP@0.5 against "
        f"{baseline_scores.iloc[0]:.3f} for real frames alone, a change of "
        f"{format_gain(best.gain)} ({interval})."
    )
    improved_methods = sorted(set(mixed.method[mixed.verdict == HELPED]))
    if best.verdict != HELPED and improved_methods:
        text += (
            f" The interval is above zero for {', '.join(improved_methods)}, but switching for "
            "that reason would be model selection on the test frames."
        )
    if baseline_scores.iloc[0] > SATURATION_THRESHOLD:
        text += " Real frames alone nearly saturate mAP@0.5, so little gain is possible."
    return text


def create_predictor_table(
    summary: pd.DataFrame, realism: pd.DataFrame, fidelity: pd.DataFrame
) -> pd.DataFrame:
    """Join each stylizer's gain at the grid's first setting with its proxy metrics."""
    contrasts = realism.filter(regex="^contrast_")
    errors = (contrasts - contrasts.iloc[0]).abs().mean(axis=1)  # row 0 is the real frames
    metrics = realism[["method", "histogram_distance", "kernel_distance"]]
    in_domain_psnr = fidelity[fidelity.dataset == fidelity.study][["method", "psnr"]]
    gains = summary.dropna(subset="gain").drop_duplicates("method")[["method", "gain", "note"]]
    table = gains.merge(metrics.assign(contrast_error=errors)).merge(in_domain_psnr, how="left")
    return table[[*table.columns.drop("note"), "note"]]
