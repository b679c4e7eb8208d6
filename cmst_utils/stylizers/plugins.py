"""Loading a user-defined method from a Python file."""

import runpy
from dataclasses import replace
from pathlib import Path

from cmst_utils.common.errors import CmstError
from cmst_utils.common.files import compute_file_digest
from cmst_utils.stylizers.recipe import Method, Recipe
from cmst_utils.stylizers.registry import METHODS

_BUILT_IN_NAMES = set(METHODS)


def load_plugin(path: str | Path) -> Method:
    """Run a Python file that defines `METHOD`, and register that method.

    Its recipes take the file's hash as their version, so editing the file reruns their jobs.
    """
    path = Path(path)
    if not path.is_file():
        raise CmstError(f"The plugin {path} does not exist. Correct its path.")
    method = runpy.run_path(str(path)).get("METHOD")
    if not isinstance(method, Method):
        raise CmstError(f"The plugin {path} must define METHOD, a cmst_utils.Method.")

    def validate_name(name: str) -> str:
        if name in _BUILT_IN_NAMES or not name.isidentifier():
            raise CmstError(
                f"The plugin {path} cannot use the name '{name}'. "
                "It must be a Python identifier, and not the name of a built-in method."
            )
        return name

    def add_version(recipe: Recipe | None) -> Recipe | None:
        if recipe is None or any(recipe in METHODS[name].recipes for name in _BUILT_IN_NAMES):
            return recipe
        return replace(recipe, name=validate_name(recipe.name), version=compute_file_digest(path))

    METHODS[validate_name(method.name)] = replace(
        method, stylizer=add_version(method.stylizer), augmenter=add_version(method.augmenter)
    )
    return METHODS[method.name]
