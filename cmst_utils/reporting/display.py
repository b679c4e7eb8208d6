"""Display a notebook's tables and figures, and save them in the run directory."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import HTML, Image, display
from matplotlib.figure import Figure

from cmst_utils.common.files import atomic_path
from cmst_utils.common.tables import to_html, write_table
from cmst_utils.reporting.plots.style import apply_plot_style
from cmst_utils.study.run_directory import NotebookOutputs


class NotebookDisplay(NotebookOutputs):
    """Create one at the top of a notebook. It sets the plot style and records the output files."""

    def __init__(self, run_directory: Path, notebook: str) -> None:
        super().__init__(run_directory, notebook)
        apply_plot_style()

    def save_table(self, table: pd.DataFrame, name: str) -> None:
        """Save `table` under `results/` as CSV, Markdown and LaTeX."""
        write_table(table, lambda suffix: self.register_path(f"results/{name}{suffix}"))

    def show_table(self, table: pd.DataFrame, name: str) -> pd.DataFrame:
        """Save, display and return `table`."""
        self.save_table(table, name)
        display(HTML(to_html(table)))
        return table

    def show_figure(self, figure: Figure, name: str) -> Path:
        """Save `figure` under `figures/` as PDF and PNG, display it, and return the PNG's path."""
        for suffix in (".pdf", ".png"):
            path = self.register_path(f"figures/{name}{suffix}")
            with atomic_path(path) as temporary_path:
                figure.savefig(temporary_path)
        plt.close(figure)
        display(Image(path))
        return path
