"""The paper's tuning step: a greedy search, one setting at a time, on validation frames."""

from typing import Any

import pandas as pd

from cmst_utils.common.errors import CmstError
from cmst_utils.study.grid import create_trial
from cmst_utils.study.study import Study
from cmst_utils.stylizers.registry import BASELINE

TUNING_COLUMNS = ["method", "setting", "value", "val_map50", "kept"]


def tune_settings(study: Study) -> pd.DataFrame:
    """Try the values in `tuning`, store the best in `study.tuned`, and return all scores.

    Detector settings are tuned on real frames alone and then applied to every method. A stylizer's
    settings are tuned for each method that has them. Trials use the first value of each axis.
    """
    tuning = study.params.tuning
    rows = []
    study.tuned = {}
    for key, values in tuning.get("detector", {}).items():
        rows += _tune_key(study, BASELINE, "detector", key, values)
    baseline = study.tuned.get(BASELINE, {})
    study.tuned = {name: dict(baseline) for name in [BASELINE, *study.methods]}
    for name in study.benchmarked_methods:
        groups = [recipe.settings for recipe in study.available_methods[name].recipes]
        for group in (group for group in tuning if group in groups):
            for key, values in tuning[group].items():
                rows += _tune_key(study, name, group, key, values)
    return pd.DataFrame(rows, columns=TUNING_COLUMNS)


def _tune_key(study: Study, name: str, group: str, key: str, values: list[Any]) -> list[tuple]:
    if not study.data.thermal.val.box_count:
        raise CmstError("Tuning needs validation frames that contain objects. Unset tuning.")
    axes = study.frame_counts[0], study.synthetic_counts[0], study.params.seeds[0]
    jobs = [create_trial(study, name, *axes, {group: {key: value}}).val for value in values]
    study.run_jobs(jobs)
    scores = [job.result["map50"] for job in jobs]
    best_index = scores.index(max(scores))
    previous = study.tuned.get(name, {})
    study.tuned[name] = {**previous, group: {**previous.get(group, {}), key: values[best_index]}}
    return [
        (name, f"{group}.{key}", str(value), score, index == best_index)
        for index, (value, score) in enumerate(zip(values, scores, strict=True))
    ]
