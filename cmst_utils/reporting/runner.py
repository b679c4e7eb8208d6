"""Execute the notebooks in order with papermill, each in a new kernel."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import papermill
from filelock import FileLock, Timeout
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient.exceptions import DeadKernelError
from tqdm import tqdm

from cmst_utils.common.bundled import NOTEBOOKS_DIRECTORY
from cmst_utils.common.errors import CmstError
from cmst_utils.jobs.progress import STATUS_FILE, StatusLine
from cmst_utils.params.notebook import SOURCE_KEY
from cmst_utils.params.study import Params
from cmst_utils.study import run_directory
from cmst_utils.study.methods import load_methods

ECHO_TAG = "echo"  # marks a cell whose text output is also printed to the terminal
KERNEL_ARGUMENTS = [
    "--log-level=CRITICAL",  # a normal shutdown interrupts the kernel, which logs it as an error
    "--IPKernelApp.exec_lines=__import__('gc').set_threshold(100_000)",  # speeds up imports
]


class CurrentInterpreterKernelManager(AsyncKernelManager):
    """Ignores the user's `python3` kernelspec. Async, to detect Ctrl-C and crashes mid-cell."""

    def __init__(self, **options: object) -> None:
        super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)


def select_notebooks(only: str | None, source: Path) -> list[Path]:
    paths = sorted(source.glob("[0-9][0-9]_*.ipynb"))
    notebooks = {path.name[:2]: path for path in paths}
    if not paths or len(notebooks) < len(paths):
        raise CmstError(f"{source} must contain one notebook per number, such as 01_data_prep.")
    requested = {part.strip()[:2].zfill(2) for part in only.split(",")} if only else set(notebooks)
    if not requested <= notebooks.keys():
        raise CmstError(f"--only takes numbers from {', '.join(notebooks)}, got '{only}'.")
    return [path for prefix, path in notebooks.items() if prefix in requested]


@contextmanager
def _forward_progress(status_file: Path) -> Iterator[None]:
    """Mirror the notebook's status line, read from `status_file`, in this terminal."""
    status_line = StatusLine()
    stop_event = threading.Event()

    def poll_status() -> None:
        while not stop_event.wait(1):
            with suppress(FileNotFoundError):
                status_line.set_text(status_file.read_text(encoding="utf-8"))
        status_line.set_text("")

    status_file.unlink(missing_ok=True)
    thread = threading.Thread(target=poll_status, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def _execute_notebook(notebook: Path, output: Path, params_file: Path) -> None:
    try:
        executed = papermill.execute_notebook(
            notebook,
            output,
            {SOURCE_KEY: str(params_file)},
            progress_bar=False,
            kernel_manager_class=CurrentInterpreterKernelManager,
            extra_arguments=list(KERNEL_ARGUMENTS),  # nbclient appends to this list
        )
    except papermill.PapermillExecutionError as error:
        if error.ename == CmstError.__name__:
            raise CmstError(error.evalue) from None
        raise CmstError(f"{error.ename}: {error.evalue}\nThe traceback is in {output}.") from None
    except DeadKernelError:
        raise CmstError(f"The kernel of {output.name} died, possibly out of memory.") from None
    if any(cell.metadata.papermill.status != "completed" for cell in executed.cells):
        raise KeyboardInterrupt  # papermill suppresses it
    for cell in executed.cells:
        if ECHO_TAG in cell.metadata.get("tags", []):
            for line in "".join(item.get("text", "") for item in cell.outputs).splitlines():
                print(f"  {line}")


def run_notebooks(params: Params, only: str | None = None, source: Path | None = None) -> None:
    notebooks = select_notebooks(only, source or NOTEBOOKS_DIRECTORY)
    out_dir = params.out_dir
    output_directory = out_dir / "notebooks"
    if notebooks[0].parent.resolve() == output_directory:
        raise CmstError(f"The run would replace your own {output_directory}. Set another out_dir.")
    load_methods(params)
    run_directory.initialize_run_directory(params)
    logging.getLogger("papermill").setLevel(logging.ERROR)
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)  # it logs an interrupted cell's stack
    try:
        lock = FileLock(out_dir / ".lock").acquire(timeout=0)
    except Timeout:
        message = f"Another cmst run is using {out_dir}. Wait for it, or set another out_dir."
        raise CmstError(message) from None
    with lock:
        params_file = run_directory.save_params(params)
        output_directory.mkdir(exist_ok=True)
        for notebook in notebooks:
            print(notebook.stem, flush=True)
            start_time = time.monotonic()
            with (
                run_directory.remove_stale_outputs(out_dir, notebook.name[:2]),
                _forward_progress(out_dir / "jobs" / STATUS_FILE),
            ):
                _execute_notebook(notebook, output_directory / notebook.name, params_file)
            print(f"  done in {tqdm.format_interval(time.monotonic() - start_time)}", flush=True)
    has_report = any(notebook.name.startswith("06") for notebook in notebooks)
    print(f"Report: {out_dir / 'report.html'}" if has_report else f"Results: {out_dir}")
