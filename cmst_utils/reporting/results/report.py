"""The self-contained HTML report, which opens with the conclusions."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader

from cmst_utils.common.files import write_text
from cmst_utils.common.tables import to_html
from cmst_utils.params.load import PARAMS_FILE
from cmst_utils.study.run_directory import read_provenance
from cmst_utils.study.study import Study


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    tables: Sequence[pd.DataFrame] = ()
    figures: Sequence[Path] = ()


def list_limitations(study: Study) -> list[str]:
    params = study.params
    thermal = study.data.thermal
    notes = []
    if study.data.generated:
        notes.append("Both domains are generated scenes. The scores do not apply to a real camera.")
    if study.data.has_labels:
        notes.append(
            f"Selection uses {len(thermal.val)} validation frames ({thermal.val.box_count} objects)"
            f", and scoring {len(thermal.test)} test frames ({thermal.test.box_count} objects)."
        )
        if thermal.unlabeled:
            notes.append(
                f"Detectors train on at most {len(thermal.train)} labeled frames. "
                f"{len(thermal.unlabeled)} unlabeled frames serve only to fit stylizers."
            )
    if params.profile != "paper":
        notes.append(f"The {params.profile} profile uses reduced networks and short schedules.")
    if params.detector.weights:
        notes.append(
            f"The detector starts from {params.detector.weights.name}. If those weights were "
            "trained on COCO, it has already seen such color images, real-only training included."
        )
    if len(params.seeds) == 1:
        notes.append("One seed gives no interval, so no difference can be shown. Add seeds.")
    else:
        fitted_once = ", ".join(
            name
            for name in study.benchmarked_methods
            if any(r.fit and not r.uses_labels for r in study.available_methods[name].recipes)
        )
        if fitted_once and not params.refit_per_seed:
            notes.append(f"Variance over seeds excludes the fitting of {fitted_once}, done once.")
        notes.append(
            "Intervals cover the seeds, not the choice of test frames, and are not corrected for "
            "multiple comparisons."
        )
    return notes + [f"{name} was skipped: {reason}." for name, reason in study.skip_reasons.items()]


def write_report(study: Study, conclusions: list[str], sections: list[Section], path: Path) -> None:
    loader = PackageLoader("cmst_utils.reporting.results", ".")
    environment = Environment(loader=loader, autoescape=True)
    environment.filters["to_html"] = to_html
    environment.filters["read_base64"] = lambda file: b64encode(file.read_bytes()).decode()
    html = environment.get_template("report.html").render(
        name=study.params.name,
        conclusions=conclusions,
        limitations=list_limitations(study),
        sections=[section for section in sections if section.tables or section.figures],
        notes=study.data.notes,
        provenance=read_provenance(study.directory),
    )
    # Running a single notebook later overwrites the run's params file but not the report.
    write_text(path.with_suffix(".yaml"), (study.directory / PARAMS_FILE).read_text("utf-8"))
    write_text(path, html)
