import re
import subprocess
import sys

import nbformat
import pandas as pd
import pytest

from cmst_utils import load_stylizer
from cmst_utils.common.bundled import NOTEBOOKS_DIRECTORY
from cmst_utils.params.load import load_params

NOTEBOOK_NAMES = [
    "01_data_prep",
    "02_baselines",
    "03_mlst_search",
    "04_contrastive_gan",
    "05_detection_benchmark",
    "06_analysis",
]


def run_module(module, *arguments, cwd):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


def test_study_runs_all_notebooks_and_second_run_repeats_no_job(tmp_path):
    methods = ["none", "gray_inverted", "mlst_supervised", "contrastive_gan", "mlst_object", "aug"]
    overrides = [f"methods=[{','.join(methods)}]", "seeds=[0,1]", "name=<b>$a_1$", "workers=1"]
    command = ["cmst_utils.cli", "run", "smoke", "--out", "my run", "--set", *overrides]
    first = run_module(*command, cwd=tmp_path)
    run_directory = tmp_path / "my run"
    assert first.returncode == 0, first.stderr
    assert str(run_directory / "report.html") in first.stdout
    assert "With 24 labeled frames" in first.stdout

    for name in NOTEBOOK_NAMES:
        cells = nbformat.read(run_directory / "notebooks" / f"{name}.ipynb", 4).cells
        assert all(cell.execution_count for cell in cells if cell.cell_type == "code")
    detection = pd.read_csv(run_directory / "results" / "detection.csv")
    assert list(detection.method) == [method for method in methods for _ in range(2)]
    assert list(detection.synthetic_per_batch) == [0, 0, 1, 1, 1, 1, 1, 1, 5, 5, 0, 0]
    assert detection.map50.between(0, 1).all()
    fidelity = pd.read_csv(run_directory / "results" / "fidelity.csv")
    assert list(fidelity.method[:2]) == ["v_channel", "constant_gray"]
    for table in ("detection", "fidelity", "table_1", "table_3", "table_4", "realism"):
        for suffix in ("csv", "md", "tex"):
            assert (
                "generated scenes" in (run_directory / "results" / f"{table}.{suffix}").read_text()
            )
    for figure in (
        "figure_5",
        "figure_7",
        "figure_8",
        "gains",
        "detections",
        "predictors",
        "object_tiles",
    ):
        assert (run_directory / "figures" / f"{figure}.pdf").read_bytes().startswith(b"%PDF")
    report = (run_directory / "report.html").read_text()
    assert report.index("labeled frames") < report.index("<table")
    assert "8 validation frames" in report
    assert "<b>" not in report
    assert not re.search(r'(src|href)="(?!data:)', report)
    assert load_stylizer(run_directory / "stylizers" / "mlst_supervised").chosen.shape == (4, 7)
    assert len(list(run_directory.glob("detector/detector.*"))) == 4
    assert load_params(run_directory / "params.yaml").seeds == [0, 1]

    mtimes = {path: path.stat().st_mtime_ns for path in run_directory.glob("jobs/*/job.json")}
    second = run_module(*command, "methods=[none,gray_inverted]", "--only", "05", cwd=tmp_path)
    assert second.returncode == 0, second.stderr
    assert {
        path: path.stat().st_mtime_ns for path in run_directory.glob("jobs/*/job.json")
    } == mtimes
    assert pd.read_csv(run_directory / "results" / "detection.csv").equals(detection[:4])
    assert load_params(run_directory / "report.yaml").methods == methods


def test_papermill_rejects_misspelled_key(tmp_path):
    (tmp_path / "params.yaml").write_text("profile: smoke\nreal_frame: 4\n")
    notebook = NOTEBOOKS_DIRECTORY / "03_mlst_search.ipynb"
    result = run_module("papermill", notebook, "out.ipynb", "-f", "params.yaml", cwd=tmp_path)
    assert result.returncode != 0
    assert "Did you mean 'real_frames'" in result.stderr
    assert not (tmp_path / "runs").exists()


def test_missing_dataset_is_reported_without_traceback(tmp_path):
    paths = ["thermal.path=absent", "color.path=absent"]
    result = run_module("cmst_utils.cli", "run", "smoke", "--set", *paths, cwd=tmp_path)
    assert result.returncode == 1
    assert str(tmp_path / "absent") in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("name", NOTEBOOK_NAMES)
def test_notebooks_have_no_outputs_and_one_parameters_cell(name):
    cells = nbformat.read(NOTEBOOKS_DIRECTORY / f"{name}.ipynb", 4).cells
    assert not any(cell.get("outputs") for cell in cells)
    parameter_cells = [cell for cell in cells if "parameters" in cell.metadata.get("tags", [])]
    assert [cell.source[:10] for cell in parameter_cells] == ["# Settings"]
