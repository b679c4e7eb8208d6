"""Selecting the data that a fit may access, and the job that runs the fit."""

from typing import Any

from cmst_utils.common.errors import CmstError
from cmst_utils.common.runtime import RuntimeContext
from cmst_utils.structures.frames import FrameSet
from cmst_utils.stylizers.base import FitData
from cmst_utils.stylizers.recipe import Recipe
from cmst_utils.stylizers.serialization import save_stylizer


def fit_stylizer(
    context: RuntimeContext, recipe: Recipe, data: FitData, settings: Any, seed: int
) -> None:
    save_stylizer(recipe.fit_function(data, settings, seed, context), recipe, context.directory)


def select_fit_data(
    recipe: Recipe, color: FrameSet, thermal: FrameSet, labeled: FrameSet
) -> FitData:
    """Select only the data that `recipe` declares, and raise if required pairs are missing."""
    # A dataset in fit_on may have no boxes. Its masks still label frames for the paired methods.
    labeled = labeled.with_frames(
        frame for frame in labeled if frame.is_labeled or (recipe.needs_pairs and frame.mask)
    )
    if recipe.needs_pairs and not thermal.pairs:
        raise CmstError(
            f"{recipe.name} needs registered color and thermal pairs, and its training frames "
            f"have none. Set fit_on.{recipe.name} to a paired dataset, or remove the method."
        )
    if recipe.needs_pairs and recipe.uses_labels and not labeled.pairs:
        raise CmstError(
            f"{recipe.name} needs labeled pairs, and none of the {len(labeled)} labeled frames has "
            f"a paired color image. Increase real_frames, or set fit_on.{recipe.name}."
        )
    color = color if recipe.uses_labels or recipe.uses_color_labels else color.without_labels
    labeled = labeled if recipe.uses_labels else FrameSet()
    return FitData(
        color=color if recipe.uses_color else FrameSet(),
        thermal=(thermal.pairs if recipe.needs_pairs else thermal.unpaired).without_labels,
        labelled=labeled if recipe.needs_pairs else labeled.unpaired,
        visible=thermal.without_labels.visible if recipe.uses_visible else FrameSet(),
    )
