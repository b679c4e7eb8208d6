"""The report of `cmst train`: an accuracy estimate, and detections drawn on frames."""

import shlex
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from jinja2 import Environment, PackageLoader

from cmst_utils.adaptation.self_training import AdaptationResult
from cmst_utils.common.files import write_text
from cmst_utils.data.pixels.io import encode_image
from cmst_utils.data.preparation.training_data import MIN_ESTIMATE_FRAMES, TrainingData
from cmst_utils.data.sampling import load_gray
from cmst_utils.detectors.inference import detect_objects
from cmst_utils.evaluation.average_precision import compute_map_interval, score_detections
from cmst_utils.structures.detections import Detections
from cmst_utils.structures.frames import FrameSet

MIN_ESTIMATE_OBJECTS = 15
IMAGE_COUNT = 6
IMAGE_SIZE = 640
DRAWN_SCORE = 0.25
COLORS = ("#ffb000", "#56b4e9", "#00c896", "#ff78c8", "#f0e442", "#ff5a36")


def format_summary(data: TrainingData, result: AdaptationResult) -> list[str]:
    training = (
        f"The detector was trained on {len(data.labeled):,} labeled frames "
        f"({data.labeled.box_count:,} objects), {len(result.pseudo_labeled):,} model-labeled "
        f"frames of {len(data.unlabeled):,} unlabeled, and {len(data.color):,} color images."
    )
    detections = result.held_out_detections
    held_out = FrameSet()
    if data.estimate_split:
        held_out = data.labeled.with_frames(
            data.estimate_split[1].frames[: len(detections["teachers"])]
        )
    if held_out.box_count < MIN_ESTIMATE_OBJECTS:
        return [
            training,
            "There are too few labels to estimate its accuracy: that takes at least "
            f"{MIN_ESTIMATE_FRAMES} labeled frames, with {MIN_ESTIMATE_OBJECTS} objects in the "
            "scenes that are held out. Judge it by the images in the report.",
        ]
    estimate = (
        f"On {len(held_out)} held-out frames ({held_out.box_count} objects), its teachers score "
        f"{_format_score(held_out, detections['teachers'])}."
    )
    if "pretrained" in detections:
        baseline = _format_score(held_out, detections["pretrained"])
        estimate += f" The pretrained detector, used as it is, scores {baseline}."
    return [training, f"{estimate} The final detector then trained further, on those frames too."]


def _format_score(frames: FrameSet, detections: Sequence[Detections]) -> str:
    low, high = compute_map_interval(frames, detections)
    score = score_detections(frames, detections)["map50"]
    return f"{score:.2f} mAP@0.5 (90% interval over frames: {low:.2f} to {high:.2f})"


def draw_detections(image: np.ndarray, detections: Detections) -> np.ndarray:
    """Draw boxes and scores on uint8 (H, W). Returns RGB (H', W', 3) of width `IMAGE_SIZE`."""
    scale = IMAGE_SIZE / image.shape[1]
    size = (IMAGE_SIZE, max(1, round(image.shape[0] * scale)))
    canvas = cv2.cvtColor(cv2.resize(image, size), cv2.COLOR_GRAY2RGB)
    for *box, score, label in detections.to_rows().tolist():
        left, top, right, bottom = (round(value * scale) for value in box)
        color = tuple(bytes.fromhex(COLORS[int(label) % len(COLORS)][1:]))
        cv2.rectangle(canvas, (left, top), (right, bottom), color, 2)
        origin = (left, max(top - 4, 14))
        cv2.putText(canvas, f"{score:.2f}", origin, cv2.FONT_HERSHEY_SIMPLEX, 0.55, color, 1)
    return canvas


def write_report(
    path: Path, data: TrainingData, result: AdaptationResult, summary: list[str]
) -> None:
    frames = (data.unlabeled or data.labeled).sample(IMAGE_COUNT, 0)
    images = [load_gray(frame) for frame in frames]
    drawn = map(draw_detections, images, detect_objects(result.detector, images, DRAWN_SCORE))
    kind = "unlabeled frames" if data.unlabeled else "training frames, on which it does best"
    environment = Environment(loader=PackageLoader("cmst_utils.workflows", "."), autoescape=True)
    page = environment.get_template("train_report.html").render(
        class_names=data.labeled.classes,
        summary=summary,
        command=shlex.join(["cmst", "detect", str(path.parent), "FRAMES", "boxes.csv"]),
        image_caption=f"Detections with a score above {DRAWN_SCORE}, on a random sample of {kind}.",
        images=[b64encode(encode_image(image, ".jpg")).decode() for image in drawn],
        colors=COLORS,
        stages=result.stage_records,
        notes=data.notes,
    )
    write_text(path, page)
