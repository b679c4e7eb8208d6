"""Stylize color images as thermal images, and measure the effect on a thermal detector."""

from cmst_utils.common.errors import CmstError
from cmst_utils.stylizers.base import FitData, Stylizer
from cmst_utils.stylizers.plugins import load_plugin
from cmst_utils.stylizers.recipe import Method, Recipe
from cmst_utils.stylizers.serialization import load_stylizer

__all__ = ["CmstError", "FitData", "Method", "Recipe", "Stylizer", "load_plugin", "load_stylizer"]
