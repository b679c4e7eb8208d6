"""`cmst stylize` and `cmst detect` replace only their unmodified outputs."""

import numpy as np
import pytest

from cmst_utils.cli import main
from cmst_utils.common.files import read_json, write_json
from cmst_utils.data.pixels.io import read_gray, write_image
from cmst_utils.detectors.serialization import save_detector
from cmst_utils.detectors.yolo.detector import YoloDetector
from cmst_utils.params.detector import PROFILES, DetectorSettings
from cmst_utils.workflows.output_log import LOG_FILE, OutputLog


@pytest.fixture(autouse=True)
def write_sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for source, intensity in [("day", 200), ("night", 30)]:
        for name in ("a.png", "b.png"):
            image = np.full((32, 32), intensity, np.uint8)
            image[16:] = 0
            write_image(tmp_path / source / name, image)


def run_command(command):
    return main(command.split())


def read_outputs(directory):
    return [read_gray(path)[0, 0] for path in sorted(directory.glob("*.png"))]


def test_stylize_preserves_outputs_of_another_source(tmp_path, capsys):
    assert run_command("stylize gray day out") == 0
    assert run_command("stylize gray night out") == 1
    assert "--overwrite" in capsys.readouterr().err
    assert read_outputs(tmp_path / "out") == [200, 200]
    assert run_command("stylize gray night out --overwrite") == 0
    (tmp_path / "night").rename(tmp_path / "moved")
    assert run_command("stylize gray_inverted moved out") == 0
    assert read_outputs(tmp_path / "out") == [225, 225]


def test_stylize_writes_nothing_if_one_output_was_modified(tmp_path):
    assert run_command("stylize gray day out") == 0
    write_image(tmp_path / "out/b.png", np.full((32, 32), 9, np.uint8))
    assert run_command("stylize gray_inverted day out") == 1
    assert read_outputs(tmp_path / "out") == [200, 9]


def test_stylize_resumes_after_an_interruption(tmp_path, monkeypatch):
    write = OutputLog.write

    def write_first_only(log, name, *arguments):
        if name != "a.png":
            raise KeyboardInterrupt
        write(log, name, *arguments)

    assert run_command("stylize gray day out") == 0
    with monkeypatch.context() as patch:
        patch.setattr(OutputLog, "write", write_first_only)
        assert run_command("stylize gray_inverted day out") == 130
    assert read_outputs(tmp_path / "out") == [55, 200]
    assert run_command("stylize gray day out") == 0
    assert read_outputs(tmp_path / "out") == [200, 200]


@pytest.mark.parametrize("log_content", ["", '["a.png", "12'])
def test_stylize_replaces_unrecorded_outputs_only_with_equal_bytes(log_content, tmp_path):
    assert run_command("stylize gray day out") == 0
    (tmp_path / "out" / LOG_FILE).write_text(log_content)
    write_json(tmp_path / "out/.cmst-stylized.json", ["a.png", "b.png"])
    assert run_command("stylize gray night out") == 1
    assert run_command("stylize gray day out") == 0
    assert run_command("stylize gray_inverted day out") == 0
    assert read_outputs(tmp_path / "out") == [55, 55]


@pytest.fixture
def csv_path(tmp_path):
    """The CSV that `cmst detect` wrote for `day`, with an untrained detector."""
    settings = DetectorSettings(**PROFILES["smoke"])
    save_detector(YoloDetector(settings, ["person"], 32), tmp_path / "detector")
    assert run_command("detect detector day boxes.csv --confidence 0") == 0
    return tmp_path / "boxes.csv"


@pytest.mark.parametrize("has_log", [True, False])
@pytest.mark.parametrize(("old", "new"), [("y2\n", "y2,verdict\n"), ("person", "dog")])
def test_detect_preserves_modified_csv(old, new, has_log, csv_path):
    original = csv_path.read_text()
    edited = original.replace(old, new, 1)
    csv_path.write_text(edited)
    if not has_log:
        csv_path.with_name(LOG_FILE).unlink()
    assert run_command("detect detector day boxes.csv --confidence 0") == 1
    assert csv_path.read_text() == edited != original
    assert run_command("detect detector day boxes.csv --confidence 0 --overwrite") == 0
    assert csv_path.read_text() == original


def test_detect_replaces_unmodified_csv(csv_path):
    csv_path.with_name(LOG_FILE).write_text("")
    assert run_command("detect detector day boxes.csv --confidence 0") == 0
    assert run_command("detect detector night boxes.csv --confidence 0.99") == 0
    assert csv_path.read_text() == "file,class,confidence,x1,y1,x2,y2\n"


@pytest.mark.parametrize(
    ("stretch", "expected"), [([7000, 8000], "7000 to 8000"), ("per_frame", "per frame")]
)
def test_detect_prints_intensity_range(stretch, expected, csv_path, capsys):
    header_path = csv_path.parent / "detector/detector.json"
    write_json(header_path, read_json(header_path) | {"input": {"stretch": stretch}})
    assert run_command("detect detector day boxes.csv") == 0
    assert f"Intensity range, as in training: {expected}." in capsys.readouterr().out


@pytest.mark.parametrize("source", ["videos", "videos/clip.MP4"])
@pytest.mark.parametrize("command", ["detect detector {} boxes.csv", "stylize gray {} out"])
def test_rejects_video_input(command, source, tmp_path, capsys):
    (tmp_path / "videos").mkdir()
    (tmp_path / "videos/clip.MP4").touch()
    assert run_command(command.format(source)) == 1
    assert "Extract the frames" in capsys.readouterr().err


def test_reports_skipped_videos(tmp_path, capsys):
    (tmp_path / "day/clip.avi").touch()
    assert run_command("stylize gray day out") == 0
    assert "Videos skipped: 1" in capsys.readouterr().err
