"""Saving and loading stylizers, as JSON and safetensors. Loading runs no code from the files."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from cmst_utils.common.bundled import POLICY_DIRECTORIES
from cmst_utils.common.errors import CmstError, format_suggestion
from cmst_utils.common.files import atomic_path, check_format_version, read_json, write_json
from cmst_utils.stylizers.base import Stylizer
from cmst_utils.stylizers.recipe import Recipe
from cmst_utils.stylizers.registry import METHODS

STYLIZER_FORMAT = 1
SETTINGS_FILE = "stylizer.json"
ARRAYS_FILE = "weights.safetensors"


def _collect_recipes() -> dict[str, Recipe]:
    return {recipe.name: recipe for method in METHODS.values() for recipe in method.recipes}


def save_stylizer(stylizer: Stylizer, recipe: Recipe, directory: Path) -> None:
    settings, arrays = stylizer.state()
    if arrays:
        with atomic_path(directory / ARRAYS_FILE) as path:
            path.write_bytes(save({k: np.asarray(v, order="C") for k, v in arrays.items()}))
    header = {"format": STYLIZER_FORMAT, "method": recipe.name, "has_weights": bool(arrays)}
    write_json(directory / SETTINGS_FILE, {**header, "settings": settings})


def read_saved_recipe(directory: Path) -> Recipe:
    path = directory / SETTINGS_FILE
    if not path.is_file():
        raise CmstError(
            f"{directory} is not a saved stylizer: it has no {SETTINGS_FILE}. "
            "Pass a directory under a run's stylizers/."
        )
    metadata = read_json(path)
    version = metadata.get("format") if isinstance(metadata, dict) else None
    check_format_version(version, STYLIZER_FORMAT, path)
    name = str(metadata.get("method"))
    if name not in _collect_recipes():
        raise CmstError(
            f"{path} specifies the unknown method '{name}'. "
            "If a plugin defines that method, load the plugin first."
        )
    return _collect_recipes()[name]


def open_stylizer(recipe: Recipe, directory: Path | None) -> Stylizer:
    """Load a recipe's saved fit, or construct its stylizer if `directory` is None."""
    if directory is None:
        return recipe.stylizer_class()
    metadata = read_json(directory / SETTINGS_FILE)
    try:
        arrays = load_file(directory / ARRAYS_FILE) if metadata["has_weights"] else {}
        return recipe.stylizer_class.from_state(metadata["settings"], arrays)
    except (OSError, LookupError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        raise CmstError(
            f"The stylizer in {directory} is corrupt or incomplete ({error!r}). "
            "Copy its whole directory again, or fit it again."
        ) from error


def load_stylizer(name_or_folder: str | Path) -> Stylizer:
    """Load a method that needs no fitting or a bundled policy by name, or a saved stylizer."""
    recipes = _collect_recipes()
    fit_free_names = [name for name, recipe in recipes.items() if recipe.fit is None]
    directory = Path(name_or_folder).expanduser()
    if name_or_folder in fit_free_names:
        return open_stylizer(recipes[str(name_or_folder)], None)
    if not (directory / SETTINGS_FILE).exists():
        directory = POLICY_DIRECTORIES.get(str(name_or_folder), directory)
    if directory.exists():
        return open_stylizer(read_saved_recipe(directory), directory)
    if name_or_folder in recipes:
        raise CmstError(
            f"'{name_or_folder}' has to be fitted to thermal frames. Run a study with it, "
            f"then pass the directory stylizers/{name_or_folder} in that run."
        )
    raise CmstError(
        f"'{name_or_folder}' is neither a saved stylizer's directory nor a method that needs no "
        f"fitting. {format_suggestion(str(name_or_folder), [*fit_free_names, *POLICY_DIRECTORIES])}"
    )
