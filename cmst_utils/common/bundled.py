"""Paths of the bundled notebooks, presets and policies, in a wheel or a source checkout."""

import shutil
from pathlib import Path

from cmst_utils.common.errors import CmstError

_PACKAGE = Path(__file__).parents[1]
_ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent

NOTEBOOKS_DIRECTORY = _ROOT / "notebooks"
PRESETS_DIRECTORY = _ROOT / "params"
POLICY_DIRECTORIES = {
    path.parent.name: path.parent for path in sorted(_PACKAGE.glob("policies/*/*.json"))
}


def copy_bundled_files(output_directory: Path) -> None:
    """Copy the notebooks and presets for editing. Raises CmstError rather than overwrite a file."""
    files = [*NOTEBOOKS_DIRECTORY.glob("*.ipynb"), *PRESETS_DIRECTORY.glob("*.yaml")]
    sources = {output_directory / file.parent.name / file.name: file for file in files}
    for path in sources:
        if path.exists():
            raise CmstError(f"{path} exists, and may contain your edits. Choose another directory.")
    for path, source in sources.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, path)
