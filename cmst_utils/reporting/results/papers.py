"""The papers' tables, from one run or several."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from cmst_utils.common.tables import read_table
from cmst_utils.reporting.results import gains, published
from cmst_utils.study.run_directory import get_detection_table_path
from cmst_utils.study.study import Study
from cmst_utils.stylizers.mlst.operations import OPERATION_NAMES
from cmst_utils.stylizers.mlst.policy import Policy
from cmst_utils.stylizers.object_aware.stylizer import ObjectStylizer

AUGMENTATION_METHODS = ["aug", "mlst_aug", "mlst_style_aug"]
TABLE_4_METHODS = ["none", "gray_inverted", "aug", "mlst_aug", "mlst_supervised", "mlst_style_aug"]


def append_other_runs(detection: pd.DataFrame, run_directories: Sequence[Path]) -> pd.DataFrame:
    """Append other runs' rows. A duplicate dataset name is qualified with its run directory."""
    tables = [detection]
    for directory in dict.fromkeys(run_directories):
        table = read_table(get_detection_table_path(directory))
        names = [table.dataset[0], f"{table.dataset[0]} ({directory.name})", str(directory)]
        used_names = {previous.dataset.iloc[0] for previous in tables}
        tables.append(table.assign(dataset=next(name for name in names if name not in used_names)))
    return pd.concat(tables, ignore_index=True)


def _format_score(row: pd.Series) -> str:
    return f"{row.map50:.3f} ± {row.map50_sd:.3f}" if row.seeds > 1 else f"{row.map50:.3f}"


def _join_notes(notes: pd.Series) -> str:
    return "; ".join(dict.fromkeys(part for note in notes for part in note.split("; ") if part))


def create_gain_table(summary: pd.DataFrame) -> pd.DataFrame:
    """Format one dataset's `summary` for display."""
    columns = {
        "method": summary.method,
        "real frames": summary.real_frames,
        "synthetic in 8": summary.synthetic_per_batch,
        "seeds": summary.seeds,
        "mAP@0.5": summary.apply(_format_score, axis=1),
        "mAP@0.5:0.95": summary.map50_95,
        "validation mAP@0.5": summary.val_map50,
        "gain over real-only": summary.gain.map(gains.format_gain, na_action="ignore"),
        "95% interval": summary.apply(gains.format_interval, axis=1),
    }
    return pd.DataFrame(columns).assign(verdict=summary.verdict, note=summary.note)


def _pivot_by_dataset(summary: pd.DataFrame, methods: list[str]) -> pd.DataFrame:
    """Return one row per method and mix, and one column per dataset and frame count."""
    rows = summary[summary.method.isin(methods)].copy()
    if rows.empty:
        return pd.DataFrame(columns=["method"])
    rows["column"] = rows.dataset + ", " + rows.real_frames.astype(str) + " frames"
    rows["text"] = rows.apply(_format_score, axis=1)
    index = ["method", "synthetic_per_batch"]
    table = rows.pivot(index=index, columns="column", values="text")[rows.column.unique()]
    scores = rows.pivot(index=index, columns="column", values="map50")
    table["mean"] = scores.mean(axis=1, skipna=False)
    table["note"] = rows.groupby(index).note.agg(_join_notes)
    table = table.reindex(methods, level="method").reset_index().rename_axis(columns=None)
    published_scores = published.DETECTION.assign(mean=published.DETECTION.mean(axis=1))
    table = table.join(published_scores.add_suffix(" (published)"), on="method")
    table = table[[*table.columns.drop("note"), "note"]]
    return table.rename(columns={"synthetic_per_batch": "synthetic in 8"})


def create_table_3(summary: pd.DataFrame) -> pd.DataFrame:
    """MLST's Table III: test mAP@0.5, with its standard deviation over seeds."""
    methods = [method for method in summary.method.unique() if method not in AUGMENTATION_METHODS]
    return _pivot_by_dataset(summary, methods)


def create_table_4(summary: pd.DataFrame) -> pd.DataFrame:
    """MLST's Table IV: stylizing color images compared with augmenting real frames."""
    return _pivot_by_dataset(summary, TABLE_4_METHODS)


def create_policy_table(study: Study, policies: Mapping[str, Policy]) -> pd.DataFrame:
    """Tabulate the values plotted in MLST's Figure 7."""
    tables = []
    for method, policy in policies.items():
        table = pd.DataFrame({"method": method, "operation": OPERATION_NAMES, **policy.summarize()})
        tables.append(table.assign(note=study.format_caveat(method)))
    return pd.concat(tables)


def create_signature_table(study: Study, stylizer: ObjectStylizer) -> pd.DataFrame:
    """Tabulate the medians of each class's thermal signatures and of the sensor model."""
    medians = stylizer.summarize()
    table = pd.DataFrame(medians["classes"]).T.rename_axis("class").reset_index()
    return table.assign(**medians["camera"], note=study.format_caveat("mlst_object"))


def create_table_1(fidelity: pd.DataFrame) -> pd.DataFrame:
    """Suárez and Sappa's Table 1, with the two controls."""
    table = pd.DataFrame(index=pd.Index(fidelity.method.unique(), name="method"))
    for dataset, rows in fidelity.set_index("method").groupby("dataset", sort=False):
        table[f"{dataset} PSNR"] = rows.psnr
        table[f"{dataset} SSIM"] = rows.ssim
    table = table.join(published.FIDELITY.add_suffix(" (published)"))
    return table.assign(note=fidelity.groupby("method").note.agg(_join_notes)).reset_index()
