"""Regenerate the tables and charts of the docs from the files in docs/results/.

Usage: python benchmarks/pages.py

Each table is delimited by two comments that contain its name, such as <!-- targets -->.
"""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from cmst_utils.common.tables import read_table, to_markdown
from cmst_utils.reporting.plots import scores
from cmst_utils.reporting.plots.style import apply_plot_style
from cmst_utils.reporting.results import gains, label_efficiency, papers
from cmst_utils.reporting.results.gains import compute_interval, format_gain
from cmst_utils.stylizers.registry import METHODS

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "docs" / "results"
PAGES = ["README.md", "docs/results.md", "docs/claims.md"]
METHOD = "mlst_object"
REFERENCE_METHODS = ["gray_inverted", "mlst_supervised"]
HEADLINE_METHODS = ["none", METHOD, *REFERENCE_METHODS]
NOT_RUN = "not measured"
UNTESTABLE = "not testable at this scale"


def read_results(name: str) -> pd.DataFrame:
    tables = [read_table(path) for path in sorted(RESULTS.glob(f"*/{name}.csv"))]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


DETECTION = read_results("detection").sort_values(
    ["dataset", "real_frames"], ascending=[False, True], kind="stable"
)
FIDELITY = read_results("fidelity")
SUMMARY = gains.summarize_scores(DETECTION)


def get_scores(
    method: str, frame_count: int = 16, mix: int | None = None, dataset: str = "msrs"
) -> pd.Series:
    """Return test mAP@0.5 indexed by seed. `mix` defaults to the method's default mix."""
    default_mix = METHODS[method].mix(frame_count) if METHODS[method].stylizer else 0
    rows = DETECTION.set_index(gains.SETTING_COLUMNS)
    setting = (dataset, method, frame_count, mix or default_mix)
    return rows[rows.index == setting].set_index("seed").map50


def format_difference(differences: pd.Series) -> str:
    """Format the mean of per-seed differences with its confidence interval."""
    differences = differences.dropna()
    if differences.empty:
        return NOT_RUN
    low, high = compute_interval(differences.to_numpy())
    interval = f"{format_gain(low)} to {format_gain(high)}, {len(differences)} seeds"
    return f"{format_gain(differences.mean())} ({'one seed' if np.isnan(low) else interval})"


def create_target_table() -> pd.DataFrame:
    scores = get_scores(METHOD)
    baseline = get_scores("none")
    mix = METHODS[METHOD].mix(16)
    comparisons = [("Over `none`", 0.10, scores - baseline)]
    for name in REFERENCE_METHODS:
        deltas = scores + baseline - 2 * get_scores(name)
        comparisons.append((f"Its gain, less twice that of `{name}` at 1 in 8", 0, deltas))
    for name in REFERENCE_METHODS:
        deltas = scores - get_scores(name, mix=mix)
        comparisons.append((f"Over `{name}` at {mix} in 8", 0.03, deltas))
    full_data_gains = get_scores(METHOD, 800) - get_scores("none", 800)
    uav_gains = get_scores(METHOD, dataset="hit_uav") - get_scores("none", dataset="hit_uav")
    comparisons += [
        ("Over `none` with 64 frames", 0, scores - get_scores("none", 64)),
        ("Over `none`, both with all 800 frames", 0, full_data_gains),
        ("Over `none` on HIT-UAV", 0, uav_gains),
    ]
    rows = []
    for name, target, deltas in comparisons:
        verdict = "" if deltas.isna().all() else "yes" if deltas.mean() >= target else "no"
        rows.append((name, f"{target:+.2f}", format_difference(deltas), verdict))
    return pd.DataFrame(rows, columns=["`mlst_object`", "Aim", "Measured", "Mean reaches the aim"])


def create_seed_table() -> pd.DataFrame:
    table = SUMMARY.set_index(gains.SETTING_COLUMNS)
    seeds = DETECTION.pivot(index=gains.SETTING_COLUMNS, columns="seed", values="map50")
    classes = DETECTION.groupby(gains.SETTING_COLUMNS)[["ap50_person", "ap50_car"]].mean()
    selected = table[[]].join([seeds.add_prefix("seed "), table[["map50", "map50_95"]], classes])
    selected["gain"] = table.gain.map(format_gain, na_action="ignore")
    selected["95% interval"] = table.apply(gains.format_interval, axis=1)
    names = {"real_frames": "frames", "synthetic_per_batch": "synthetic in 8", "map50": "mean"}
    names |= {"map50_95": "mAP@0.5:0.95", "ap50_person": "person AP", "ap50_car": "car AP"}
    return selected.reset_index().rename(columns=names)


def create_headline_table() -> pd.DataFrame:
    rows = SUMMARY.query("dataset == 'msrs' and real_frames == 16")
    rows = rows[rows.method.isin(HEADLINE_METHODS)].sort_values("map50")
    columns = ["method", "synthetic in 8", "seeds", "mAP@0.5", "gain over real-only"]
    return papers.create_gain_table(rows)[[*columns, "95% interval"]]


def create_ablation_table() -> pd.DataFrame:
    tables = []
    for dataset, trials in reversed(list(read_results("ablation").groupby("dataset"))):
        table = trials.pivot(index="without", columns="seed", values="map50")
        table = table.loc[trials.without.unique()]
        deltas = (table.loc["nothing"] - table).drop("nothing")
        contribution = deltas.apply(format_difference, axis=1)
        tables.append((dataset, table.add_prefix("seed ").assign(**{"what it adds": contribution})))
    return pd.concat(dict(tables), names=["dataset"]).reset_index()


def create_fidelity_table() -> pd.DataFrame:
    return papers.create_table_1(FIDELITY).filter(regex=r"^(?!.*published|note)")


def create_realism_table() -> pd.DataFrame:
    table = read_results("realism").drop(columns=["dataset", "note"])
    return table.rename(columns=lambda name: name.replace("_", " "))


def evaluate_claim(claim: str, pairs: list[tuple[str, str]]) -> tuple[str, str, str]:
    """`claim` is supported if, in each pair, the interval of first minus second is positive."""
    deltas = {f"`{a}` − `{b}`": (get_scores(a) - get_scores(b)).dropna() for a, b in pairs}
    lower_bounds = [compute_interval(delta.to_numpy())[0] for delta in deltas.values()]
    verdict = "not supported" if any(low <= 0 for low in lower_bounds) else "supported"
    if verdict == "supported" and np.isnan(lower_bounds).any():
        verdict = NOT_RUN if all(delta.empty for delta in deltas.values()) else UNTESTABLE
    evidence = "; ".join(f"{name}: {format_difference(delta)}" for name, delta in deltas.items())
    return claim, verdict, evidence * (verdict != NOT_RUN)


def create_mlst_claim_table() -> pd.DataFrame:
    networks = ["wct2", "cyclegan", "cycada", "thermalgan", "infragan", "contrastive_gan"]
    searches = ["mlst", "mlst_supervised"]
    claims = {
        "Mixing in stylized images helps": [(name, "none") for name in REFERENCE_METHODS],
        "So do unchanged color images": [("identity", "none")],
        "Gray beats the neural stylizers": [("gray_inverted", name) for name in networks],
        "MLST beats inverted gray": [(name, "gray_inverted") for name in searches],
        "Labels improve the search": [("mlst_supervised", "mlst")],
        "The gain is from style, more than augmentation": [("mlst_supervised", "mlst_aug")],
        "Style and augmentation add up": [("mlst_style_aug", "mlst_supervised")],
    }
    rows = [
        *(evaluate_claim(claim, pairs) for claim, pairs in claims.items()),
        ("MLST gains 13.5% to 15.7% over four datasets", UNTESTABLE, "It needs them, and YOLOv3"),
    ]
    return pd.DataFrame(rows, columns=["Claim", "Here", "Difference in test mAP@0.5"])


def evaluate_gan_claim(claim: str, dataset: str, baselines: list[str]) -> tuple[str, str, str]:
    rows = FIDELITY[FIDELITY.dataset == dataset].set_index("method")[["psnr", "ssim"]]
    if not {"contrastive_gan", *baselines} <= set(rows.index):
        return claim, NOT_RUN, ""
    is_better = (rows.loc["contrastive_gan"] > rows.loc[baselines]).all(axis=None)
    selected = rows.loc[["contrastive_gan", *baselines]].itertuples()
    evidence = "; ".join(f"`{name}` {psnr:.2f} / {ssim:.3f}" for name, psnr, ssim in selected)
    return claim, "supported" if is_better else "not supported", evidence


def create_gan_claim_table() -> pd.DataFrame:
    earlier_gans = ["cyclegan", "cut", "fastcut"]
    claims = [
        ("It is nearer to true frames than three earlier GANs", "msrs", earlier_gans),
        ("That holds on a camera that it was not trained on", "m3fd", earlier_gans),
        (
            "Its images resemble true frames (our test: beat a flat image)",
            "msrs",
            ["constant_gray"],
        ),
    ]
    untestable_claims = {
        "It reaches 14.73 / 0.772 on M3FD": "It needs all of M3FD, and the full network",
        "Its losses and spectral norm each help": "`ablations: true` fits it without each",
    }
    rows = [evaluate_gan_claim(*claim) for claim in claims]
    rows += [(claim, UNTESTABLE, reason) for claim, reason in untestable_claims.items()]
    return pd.DataFrame(rows, columns=["Claim", "Here", "PSNR / SSIM"])


def create_efficiency_table() -> pd.DataFrame:
    trials = DETECTION[DETECTION.method.isin(HEADLINE_METHODS)]
    trials = trials.query("dataset == 'msrs' and real_frames <= 64")
    seeds = (
        trials.pivot(index=gains.SETTING_COLUMNS, columns="seed", values="map50")
        .dropna(axis=1)
        .columns
    )
    summary = gains.summarize_scores(trials[trials.seed.isin(seeds)])
    table = label_efficiency.create_efficiency_table(summary).drop(columns="note")
    columns = ["method", "frames", "synthetic in 8", "mAP@0.5", "as good as `none` with"]
    return table.set_axis(columns, axis=1)


TABLE_FACTORIES = {
    "targets": create_target_table,
    "every_seed": create_seed_table,
    "headline": create_headline_table,
    "ablation": create_ablation_table,
    "fidelity": create_fidelity_table,
    "realism": create_realism_table,
    "mlst_claims": create_mlst_claim_table,
    "gan_claims": create_gan_claim_table,
    "worth": create_efficiency_table,
}
BLOCK_PATTERN = re.compile(r"(<!-- (\w+) -->\n).*?\1", re.DOTALL)


def render_block(match: re.Match[str]) -> str:
    marker, name = match.groups()
    table = re.sub(r"\\([`_])", r"\1", to_markdown(TABLE_FACTORIES[name]()))
    return f"{marker}\n{table}\n{marker}"


def main() -> None:
    for page in (ROOT / name for name in PAGES):
        page.write_text(BLOCK_PATTERN.sub(render_block, page.read_text()))
    apply_plot_style()
    msrs = SUMMARY.query("dataset == 'msrs'")
    few_shot = msrs.query("real_frames == 16")
    scores.plot_scores_and_gains(DETECTION, few_shot).savefig(RESULTS / "gains.png")
    curves = msrs[msrs.method.isin(HEADLINE_METHODS)]
    scores.plot_learning_curves(curves).savefig(RESULTS / "learning_curves.png")


if __name__ == "__main__":
    main()
