"""The import-linter contracts in pyproject.toml reject violations. `make lint` runs them."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
VIOLATIONS = {
    "structures/frames.py": "from ..study import grid",
    "evaluation/contrast.py": "import cmst_utils.stylizers.base",
    "workflows/detect.py": "def run():\n    from cmst_utils.jobs import job",
    "adaptation/supervised.py": "import ultralytics",
}


def test_import_linter_reports_each_planted_import(tmp_path):
    package = shutil.copytree(ROOT / "cmst_utils", tmp_path / "cmst_utils")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for name, statement in VIOLATIONS.items():
        with (package / name).open("a") as file:
            file.write(f"{statement}\n")
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    for name in VIOLATIONS:
        assert f"cmst_utils.{name.removesuffix('.py').replace('/', '.')} -> " in result.stdout
