"""Copy a finished demo's executed notebooks, and its figure of mlst_object's stages, into docs/.

Usage: make study && python benchmarks/render_demo.py runs/demo
"""

import io
import sys
from base64 import b64decode, b64encode
from pathlib import Path

import nbformat
from PIL import Image

from cmst_utils.params.load import PARAMS_FILE, load_params

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
MAX_PNG_LENGTH = (
    100_000  # base64 characters; larger images become JPEG, to keep the repository small
)


def convert_to_jpeg(png: bytes) -> bytes:
    jpeg = io.BytesIO()
    Image.open(io.BytesIO(png)).convert("RGB").save(jpeg, "JPEG", quality=80)
    return jpeg.getvalue()


def main(run_directory: Path) -> None:
    if load_params(run_directory / PARAMS_FILE).thermal.path:
        sys.exit(f"{run_directory} sets thermal.path, but the docs may show only generated scenes.")
    (DOCS_DIRECTORY / "notebooks").mkdir(exist_ok=True)
    for path in sorted(run_directory.glob("notebooks/*.ipynb")):
        notebook = nbformat.reads(path.read_text().replace(str(run_directory), "runs/demo"), 4)
        notebook.metadata.pop("papermill")
        notebook.cells = [c for c in notebook.cells if "injected-parameters" not in c.metadata.tags]
        for cell in notebook.cells:
            cell.metadata = {}
            for data in (output.get("data", {}) for output in cell.get("outputs", [])):
                if len(data.get("image/png", "")) > MAX_PNG_LENGTH:
                    png = b64decode(data.pop("image/png"))
                    data["image/jpeg"] = b64encode(convert_to_jpeg(png)).decode()
        nbformat.write(notebook, DOCS_DIRECTORY / "notebooks" / path.name)
    stages_png = (run_directory / "figures" / "object_steps.png").read_bytes()
    (DOCS_DIRECTORY / "object_steps.jpg").write_bytes(convert_to_jpeg(stages_png))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
