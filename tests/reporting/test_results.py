import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cmst_utils.common import tables
from cmst_utils.common.files import write_json
from cmst_utils.reporting.results import gains, label_efficiency, papers


def create_detection_rows(dataset="street", note="", **methods):
    """Each keyword maps a method to (validation score, test scores by seed)."""
    return pd.DataFrame(
        {
            "dataset": dataset,
            "method": method,
            "real_frames": 16,
            "synthetic_per_batch": int(method not in ("none", "aug")),
            "seed": seed,
            "map50": score,
            "map50_95": score / 2,
            "val_map50": val_score,
            "note": note,
        }
        for method, (val_score, scores) in methods.items()
        for seed, score in enumerate(scores)
    )


REAL_ONLY = (0.4, [0.3, 0.5, 0.4])


def test_gains_are_paired_by_seed_and_agree_with_scipy():
    scores = [0.32, 0.525, 0.43]
    detection = create_detection_rows(none=REAL_ONLY, gray=(0.5, scores))
    row = gains.summarize_scores(detection[::-1]).iloc[0]
    expected = stats.ttest_rel(scores, REAL_ONLY[1]).confidence_interval()
    assert (row.gain, row.gain_low, row.gain_high) == pytest.approx((0.025, *expected))


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0.35, 0.56, 0.45], "synthetic images helped"),
        ([0.25, 0.44, 0.35], "synthetic images hurt"),
        ([0.5, 0.45, 0.5], "no difference was shown"),
        ([0.9], "no difference was shown"),
    ],
)
def test_conclusion_matches_confidence_interval(scores, expected):
    summary = gains.summarize_scores(create_detection_rows(none=REAL_ONLY, gray=(0.5, scores)))
    assert expected in gains.format_conclusions(summary)[0]


def test_conclusion_selects_method_by_validation_score():
    table = create_detection_rows(none=REAL_ONLY, gray=(0.5, [0.9] * 3), mlst=(0.6, [0.1] * 3))
    [conclusion] = gains.format_conclusions(gains.summarize_scores(table))
    assert "selects mlst" in conclusion
    assert "above zero for gray, but" in conclusion


def test_conclusion_reports_missing_baseline():
    summary = gains.summarize_scores(create_detection_rows(gray=REAL_ONLY))
    assert "add 'none'" in gains.format_conclusions(summary)[0]


def test_tables_3_and_4_include_other_runs_and_published_scores(tmp_path):
    other_rows = create_detection_rows("street", "reduced fit", none=(0, [0.6]), mlst=(0, [0.7]))
    tables.write_table(other_rows, lambda suffix: tmp_path / "b" / "results" / f"detection{suffix}")
    write_json(tmp_path / "b" / "provenance.json", {"cmst_run_format": 1})
    detection = create_detection_rows(none=REAL_ONLY, gray=(0, [0.5] * 3), aug=(0, [0.2] * 3))
    summary = gains.summarize_scores(papers.append_other_runs(detection, [tmp_path / "b"]))

    table = papers.create_table_3(summary).set_index("method")
    assert list(table.index) == ["none", "gray", "mlst"]
    assert table.loc["none"].iloc[1:4].tolist() == ["0.400 ± 0.100", "0.600", pytest.approx(0.5)]
    assert np.isnan(table.loc["gray", "mean"])
    assert table.loc["mlst", "mean (published)"] == pytest.approx(0.638, abs=5e-4)
    assert table.loc["mlst", "note"] == "reduced fit"
    assert list(papers.create_table_4(summary).method) == ["none", "aug"]


@pytest.mark.parametrize("text", ["=1+1", "@a", "'quoted", "007", "NA", "a,b"])
def test_csv_escapes_formulas_and_round_trips(text, tmp_path):
    table = pd.DataFrame({"dataset": [text], "gain": [-0.25]})
    tables.write_table(table, lambda suffix: tmp_path / f"t{suffix}")
    assert (tmp_path / "t.csv").read_text().splitlines()[1][0] not in "=@"
    assert tables.read_table(tmp_path / "t.csv").to_dict() == table.to_dict()


def test_html_markdown_and_latex_escape_special_characters():
    table = pd.DataFrame({"<i>a_b": ["x|y & \\input{z}"]})
    assert "&lt;i&gt;a_b" in tables.to_html(table)
    assert tables.to_markdown(table).splitlines()[2] == r"| x\|y \& \\input{z} |"
    assert r"\& \textbackslash input\{z\}" in tables.to_latex(table)
    assert r"a\_b" in tables.to_latex(table)


@pytest.mark.parametrize(
    ("score", "expected"),
    [(0.3, "at most 16"), (0.5, "about 32"), (0.6, "about 64"), (0.9, "more than 256")],
)
def test_frame_count_is_interpolated_without_extrapolation(score, expected):
    curve = np.array([16, 64, 256]), np.array([0.4, 0.6, 0.7])
    assert label_efficiency.estimate_frame_count(score, *curve) == expected


def test_label_efficiency_selects_method_by_validation_score():
    columns = ["method", "real_frames", "synthetic_per_batch", "map50", "val_map50"]
    rows = [("none", 16, 0, 0.4, 0.9), ("none", 64, 0, 0.6, 0.9)]
    rows += [("best_test", 16, 1, 0.6, 0.1)]
    rows += [("best_val", 16, 5, 0.5, 0.2), ("best_val", 64, 4, 0.7, 0.9)]
    summary = pd.DataFrame(rows, columns=columns).assign(note="")
    (conclusion,) = label_efficiency.format_conclusions(summary)
    assert "best_val does with 16 labeled frames, real frames alone need about 32." in conclusion
    assert label_efficiency.format_conclusions(summary[summary.real_frames == 16]) == []
