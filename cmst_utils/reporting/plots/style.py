"""The shared plot style. A method has the same color and marker in every figure of every study."""

from math import ceil
from typing import Any
from zlib import crc32

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

# Okabe and Ito's colorblind-safe palette: blue, orange, green, red, purple and sky blue.
PALETTE = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"]
IMAGE_AXES = {"xticks": [], "yticks": [], "frame_on": False}  # for axes that display an image

# Six colors cannot distinguish twenty methods, so each method family also has a marker.
_METHODS_BY_MARKER = {
    "o": ["mlst_supervised", "mlst_aug", "mlst", "mlst_object", "mlst_style_aug", "aug"],
    "s": ["histogram_match", "gray_inverted", "wct2", "thermaldet", "gray", "identity"],
    "^": ["cyclegan", "cut", "fastcut", "contrastive_gan", "cycada", "cycada_supervised"],
    "v": ["thermalgan", "infragan"],
}
_RC_PARAMS = {
    "savefig.dpi": 110,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # a $ in a class name is literal text
    "pdf.fonttype": 42,
    "grid.color": "#e6e6e6",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def get_method_style(method: str) -> dict[str, Any]:
    if method in ("none", "real"):
        return {"color": "black", "marker": "D"}
    for marker, methods in _METHODS_BY_MARKER.items():
        if method in methods:
            return {"color": PALETTE[methods.index(method)], "marker": marker}
    return {"color": PALETTE[crc32(method.encode()) % len(PALETTE)], "marker": "P"}


def apply_plot_style() -> None:
    import seaborn as sns

    sns.set_theme("paper", "whitegrid", PALETTE, font="DejaVu Sans", font_scale=1.05, rc=_RC_PARAMS)


def create_subplots(
    row_count: int, column_count: int, size: tuple[float, float], **options: Any
) -> tuple[Figure, np.ndarray]:
    """Return a figure and its (row_count, column_count) array of axes, each `size` inches."""
    figsize = column_count * size[0], row_count * size[1]
    return plt.subplots(row_count, column_count, figsize=figsize, squeeze=False, **options)


def create_wrapped_subplots(
    count: int, column_count: int, size: tuple[float, float], **options: Any
) -> tuple[Figure, np.ndarray]:
    """Return a figure and a flat array of `count` axes, laid out in rows of `column_count`."""
    figure, axes = create_subplots(ceil(count / column_count), column_count, size, **options)
    for axis in axes.flat[count:]:
        axis.remove()
    return figure, axes.flat[:count]
