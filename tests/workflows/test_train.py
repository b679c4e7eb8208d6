import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cmst_utils.adaptation import schedules, self_training
from cmst_utils.adaptation.stages import StageContext
from cmst_utils.cli import main
from cmst_utils.data.generated.scenes import CLASSES, generate_scene
from cmst_utils.data.pixels.io import write_image
from cmst_utils.data.preparation.training_data import prepare_training_data
from cmst_utils.detectors.serialization import load_detector
from cmst_utils.params.datasets import DataSettings

STORED_DETECTOR = Path(__file__).parents[1] / "formats/1/raw_study/run/detector"
QUICK = "--device cpu --out out --set adaptation.max_steps=2 adaptation.pretrained_backbone=false"


@pytest.fixture(autouse=True)
def _use_small_crops(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(schedules, "PROBE_SECONDS", 0)
    monkeypatch.setattr("loky.cpu_count", lambda: 1)
    small = {"crop_size": 64, "finish_size": None, "backbone": "test_efficientnet", "width": 8}
    reduced = schedules.REDUCED_SETTINGS.model_copy(update=small)
    monkeypatch.setattr(self_training, "REDUCED_SETTINGS", reduced)
    for family, settings in schedules.PRETRAINED_SETTINGS.items():
        update = {"crop_size": 64, "finish_size": None}
        monkeypatch.setitem(
            schedules.PRETRAINED_SETTINGS, family, settings.model_copy(update=update)
        )


@pytest.fixture
def stored_teacher(monkeypatch):
    """Substitute a small trained detector for the default teacher."""
    monkeypatch.setattr(
        self_training, "load_pretrained_detector", lambda name: load_detector(STORED_DETECTOR)
    )


def write_dataset(name, frame_count, labeled_count, class_names=CLASSES):
    """Write generated `thermal` or `color` scenes in YOLO format."""
    for index in range(frame_count):
        scene = generate_scene(np.random.default_rng([len(name), index]), 64, 48)
        write_image(Path(name, "images", f"{index:03}.png"), getattr(scene, name))
        if index < labeled_count:
            corners = scene.boxes.reshape(-1, 2, 2) / (64, 48)
            rows = np.column_stack([scene.labels, corners.mean(1), np.ptp(corners, axis=1)])
            Path(name, "labels").mkdir(exist_ok=True)
            np.savetxt(Path(name, "labels", f"{index:03}.txt"), rows, "%d %f %f %f %f")
        Path(name, "classes.txt").write_text("\n".join(class_names))


def run_command(text):
    return main(text.split())


def read_stage_results():
    paths = Path("out/stages").glob("*/stage.json")
    return {path.parent.name: json.loads(path.read_text())["result"] for path in paths}


def test_default_trains_an_ensemble_on_all_labels(save_tiny_transformer, capsys):
    write_dataset("thermal", 12, 4)
    write_dataset("color", 4, 4)
    teacher = save_tiny_transformer()
    assert run_command(f"train thermal --color color {QUICK} adaptation.teacher={teacher}") == 0
    assert "too few labels" in capsys.readouterr().out
    stages = read_stage_results()
    assert stages["pretrained_teacher"]["frames"] == stages["reduced_teacher"]["frames"] == 4
    assert stages["pretrained_student"]["frames"] == stages["reduced_student"]["frames"] == 12
    members = load_detector(Path("out/detector")).network
    assert [member.family for member in members] == ["transformers", "ensemble"]
    assert run_command("detect out thermal/images boxes.csv --confidence 0") == 0
    assert pd.read_csv("boxes.csv").file.nunique() == 12
    assert Path("out/report.html").read_text().count("data:image/jpeg") == 6


def test_short_budget_uses_the_pretrained_detector_alone(save_tiny_transformer):
    write_dataset("thermal", 6, 4)
    write_dataset("color", 4, 4)
    options = f"adaptation.teacher={save_tiny_transformer()} adaptation.max_steps=null"
    assert run_command(f"train thermal --color color --minutes 0.001 {QUICK} {options}") == 0
    assert read_stage_results()["pretrained_student"]["steps"] == schedules.MIN_STEP_COUNT
    assert load_detector(Path("out/detector")).family == "transformers"


def test_one_label_of_an_unknown_class_without_color_images(save_tiny_transformer):
    write_dataset("thermal", 1, 1, ["<deer>", "car"])
    assert run_command(f"train thermal --model {save_tiny_transformer()} {QUICK}") == 0
    detector = load_detector(Path("out/detector"))
    assert detector.class_names == ("<deer>", "car")
    assert detector.logit_indices[1] == 3 and detector.logit_indices[0] != 3
    assert "<deer>" not in Path("out/report.html").read_text()


@pytest.mark.usefixtures("stored_teacher")
def test_no_labels_trains_a_small_student_on_pseudo_labels(capsys):
    write_dataset("thermal", 8, 0)
    write_dataset("color", 4, 4)
    command = f"train thermal --color color --model small {QUICK}"
    assert run_command(command) == 1
    assert "--classes person,car" in capsys.readouterr().err
    assert run_command(f"{command} --classes person,deer") == 1
    assert "'deer'" in capsys.readouterr().err
    assert run_command(f"{command} --classes person,car") == 0
    assert read_stage_results()["reduced_student"]["frames"] == 8
    assert load_detector(Path("out/detector")).settings.model == "small"
    assert Path("out/detector/detector.onnx").is_file()


@pytest.mark.usefixtures("stored_teacher")
def test_teachers_never_see_the_frames_of_the_estimate(monkeypatch, capsys):
    write_dataset("thermal", 46, 40)
    digests = {}
    train_and_save = self_training._Adaptation._train_and_save

    def record_frames(self, context, role, frames):
        digests[context.directory.name] = {frame.image.digest for frame in frames}
        return train_and_save(self, context, role, frames)

    monkeypatch.setattr(self_training._Adaptation, "_train_and_save", record_frames)
    monkeypatch.setattr("cmst_utils.evaluation.average_precision.BOOTSTRAP_COUNT", 5)
    assert run_command(f"train thermal --model teacher {QUICK}") == 0
    assert "The pretrained detector, used as it is, scores" in capsys.readouterr().out
    data = prepare_training_data(DataSettings(thermal={"path": "thermal"}), Path("data"))
    held_out = {frame.image.digest for frame in data.estimate_split[1]}
    assert len(held_out) >= 8
    assert not held_out & digests["pretrained_teacher"]
    assert not held_out & {frame.image.digest for frame in data.unlabeled}
    assert len(digests["pretrained_student"]) == 46


def test_interrupted_training_resumes_to_the_same_weights(monkeypatch):
    write_dataset("thermal", 10, 2)
    command = f"train thermal {QUICK} adaptation.teacher=null"
    assert run_command(f"{command} --out uninterrupted") == 0

    def interrupt_student(context, completed, total):
        if context.directory.name == "reduced_student":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(StageContext, "report_progress", interrupt_student)
        assert run_command(command) == 130
    teacher_time = Path("out/stages/reduced_teacher/stage.json").stat().st_mtime_ns
    assert run_command(command) == 0
    assert Path("out/stages/reduced_teacher/stage.json").stat().st_mtime_ns == teacher_time
    weights = {
        Path(name, "detector/detector.safetensors").read_bytes()
        for name in ("out", "uninterrupted")
    }
    assert len(weights) == 1


def test_existing_files_are_not_replaced(capsys):
    write_dataset("thermal", 2, 2)
    command = f"train thermal {QUICK} adaptation.teacher=null"
    assert run_command(command) == 0
    weights = Path("out/detector/detector.safetensors").read_bytes()
    for arguments, message in [
        ("--seed 1", "pass --overwrite"),
        ("--out thermal/run", "never written to"),
        ("--out out/detector", "not an output of cmst train"),
        ("--minutes 0", "adaptation.minutes"),
        ("--out other --classes cat", "no labeled frame has one"),
    ]:
        assert run_command(f"{command} {arguments}") == 1
        assert message in capsys.readouterr().err
    assert Path("out/detector/detector.safetensors").read_bytes() == weights
    assert not Path("thermal/run").exists()
    assert run_command(f"{command} --seed 1 --overwrite") == 0
    assert Path("out/detector/detector.safetensors").read_bytes() != weights
