"""The methods of one study: the registered methods, and those that the params add."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from cmst_utils.common.bundled import POLICY_DIRECTORIES
from cmst_utils.common.errors import CmstError, format_suggestion
from cmst_utils.params.load import apply_overrides
from cmst_utils.params.study import Params
from cmst_utils.stylizers.plugins import load_plugin
from cmst_utils.stylizers.recipe import Method
from cmst_utils.stylizers.registry import METHODS
from cmst_utils.stylizers.serialization import read_saved_recipe

if TYPE_CHECKING:
    from cmst_utils.data.preparation.prepare import PreparedData

SAVED_GROUP = "Saved stylizer"
EXTERNAL_GROUP = "Outside tool"


def load_methods(params: Params) -> dict[str, Method]:
    """Load the plugins, and check every method name and tuning value in the params."""
    for path in params.plugins:
        load_plugin(path)
    methods = dict(METHODS)
    directories = POLICY_DIRECTORIES | params.saved_stylizers
    added = [Method(n, SAVED_GROUP, read_saved_recipe(path)) for n, path in directories.items()]
    added += [Method(n, EXTERNAL_GROUP, METHODS["gray"].stylizer) for n in params.stylized_folders]
    for method in added:
        if method.name in methods:
            raise CmstError(f"Two methods are named '{method.name}'. Rename the one you added.")
        methods[method.name] = method

    fittable = [name for name, m in METHODS.items() if any(recipe.fit for recipe in m.recipes)]
    _check_names("methods", params.methods, methods)
    _check_names("also_fit", params.also_fit, methods)
    _check_names("fit_on", params.fit_on, fittable)
    groups = {recipe.settings for name in params.methods for recipe in methods[name].recipes}
    _check_names("tuning", params.tuning, ["detector", *sorted(filter(None, groups))])
    for group, keys in params.tuning.items():
        for key, values in keys.items():
            for value in values:
                apply_overrides(params, {group: {key: value}})
    return methods


def get_skip_reason(method: Method, data: "PreparedData") -> str | None:
    """Return why `method` cannot be fittable on `data`, or None if it can."""
    for recipe in method.recipes if method.group != SAVED_GROUP else ():
        needs_labels = recipe.uses_labels or recipe.uses_color_labels
        if needs_labels and not data.has_labels:
            return "it needs labels, and the data has none"
        can_use_pairs = data.thermal.fit_frames.pairs and not needs_labels
        if recipe.fit and recipe.uses_color and not (data.color or can_use_pairs):
            return "it needs color images, and color.path is not set"
    return None


def _check_names(key: str, names: Iterable[str], choices: Iterable[str]) -> None:
    for name in names:
        if name not in choices:
            raise CmstError(f"{key} cannot take '{name}'. {format_suggestion(name, choices)}")
