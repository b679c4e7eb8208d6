"""The number of labeled frames that real-only training needs to match each method."""

import numpy as np
import pandas as pd

from cmst_utils.reporting.results.gains import format_frame_count, select_best_by_validation
from cmst_utils.stylizers.registry import BASELINE

COLUMNS = ["method", "real_frames", "synthetic_per_batch", "map50", "worth", "note"]


def estimate_frame_count(score: float, counts: np.ndarray, scores: np.ndarray) -> str:
    """Interpolate, in the log of ascending `counts`, where `scores` first reaches `score`."""
    indices = np.flatnonzero(scores >= score)
    if not len(indices):
        return f"more than {counts[-1]}"
    if indices[0] == 0:
        return f"at most {counts[0]}"
    segment = slice(indices[0] - 1, indices[0] + 1)
    return f"about {np.exp(np.interp(score, scores[segment], np.log(counts[segment]))):.0f}"


def create_efficiency_table(summary: pd.DataFrame) -> pd.DataFrame:
    """The `worth` column is the frame count at which real-only training has the row's score."""
    baseline = summary[summary.method == BASELINE].sort_values("real_frames")
    if len(baseline) < 2:
        return pd.DataFrame(columns=COLUMNS)
    curve = baseline.real_frames.to_numpy(), baseline.map50.to_numpy()
    is_mixed = summary.synthetic_per_batch > 0
    rows = summary[is_mixed & (summary.real_frames < baseline.real_frames.max())]
    return rows.assign(worth=[estimate_frame_count(score, *curve) for score in rows.map50])[COLUMNS]


def format_conclusions(summary: pd.DataFrame) -> list[str]:
    """Describe the method with the best validation mAP at the smallest `real_frames`."""
    table = create_efficiency_table(summary)
    if table.empty:
        return []
    candidates = table[table.real_frames == table.real_frames.min()]
    best = table.loc[select_best_by_validation(summary.loc[candidates.index]).name]
    return [
        f"To score as {best.method} does with {format_frame_count(best.real_frames)}, real frames "
        f"alone need {best.worth}. This compares means over seeds, and has no interval."
    ]
