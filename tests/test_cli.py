import numpy as np
import pytest

from cmst_utils.cli import main
from cmst_utils.common.bundled import POLICY_DIRECTORIES
from cmst_utils.data.pixels.io import read_gray, write_image
from cmst_utils.stylizers.mlst.policy import Policy
from cmst_utils.stylizers.registry import METHODS
from cmst_utils.stylizers.serialization import save_stylizer

NAMES = ["a.png", "a.bmp", "night shots/é.png", "night shots/deeper/a.png"]


@pytest.fixture
def source(tmp_path):
    for index, name in enumerate(NAMES):
        write_image(tmp_path / "in" / name, np.full((5 + index, 9, 3), 40 * index, np.uint8))
    return tmp_path / "in"


def run_stylize(*arguments):
    return main(["stylize", *map(str, arguments)])


def test_preserves_image_names_and_sizes(source, tmp_path):
    assert run_stylize("gray_inverted", source, tmp_path / "out") == 0
    for index, name in enumerate(NAMES):
        expected = np.full((5 + index, 9), 255 - 40 * index)
        assert np.array_equal(read_gray(tmp_path / "out" / name), expected)
    assert run_stylize("gray", source, tmp_path / "out") == 0
    assert read_gray(tmp_path / "out" / "a.png").max() == 0


def test_writes_single_image_to_directory_or_file(source, tmp_path):
    assert run_stylize("gray", source / "a.bmp", tmp_path / "out") == 0
    assert run_stylize("gray", source / "a.bmp", tmp_path / "out" / "b.png") == 0
    assert [read_gray(tmp_path / "out" / name).max() for name in ("a.bmp", "b.png")] == [40, 40]


def test_seeds_saved_policy(source, tmp_path):
    save_stylizer(Policy(), METHODS["mlst"].stylizer, tmp_path / "policy")

    def render_outputs(directory, seed):
        assert run_stylize(tmp_path / "policy", source, tmp_path / directory, "--seed", seed) == 0
        return [(tmp_path / directory / name).read_bytes() for name in NAMES]

    assert render_outputs("first", 1) == render_outputs("again", 1) != render_outputs("other", 2)


@pytest.mark.parametrize("destination", [".", "out"])
def test_rejects_destination_inside_source(source, destination, capsys):
    before = {path: path.read_bytes() for path in source.rglob("*.*")}
    assert run_stylize("gray_inverted", source, source / destination, "--overwrite") == 1
    assert run_stylize("gray_inverted", source / "a.png", source, "--overwrite") == 1
    assert {path: path.read_bytes() for path in source.rglob("*.*")} == before
    assert "Choose" in capsys.readouterr().err


def test_preserves_unrecorded_file(source, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "a.png").write_text("a real thermal frame")
    assert run_stylize("gray", source, tmp_path / "out") == 1
    assert (tmp_path / "out" / "a.png").read_text() == "a real thermal frame"


def test_reports_unreadable_image_and_writes_others(source, tmp_path, capsys):
    (source / "broken.jpg").write_text("not an image")
    assert run_stylize("gray", source, tmp_path / "out") == 1
    assert "broken.jpg" in capsys.readouterr().err
    assert all((tmp_path / "out" / name).exists() for name in NAMES)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["stylize", "grey", "a", "b"], "Did you mean 'gray'"),
        (["stylize", "mlst", "a", "b"], "has to be fitted"),
        (["stylize", "gray", "absent", "b"], "absent does not exist"),
        (["run", "dem"], "Did you mean 'demo'"),
        (["run", "smoke", "--only", "07"], "--only takes"),
        (["run", "smoke", "--set", "methods=[mlts]"], "Did you mean 'mlst'"),
        (["run", "smoke", "--set", "seeds"], "key=value"),
    ],
)
def test_rejects_invalid_arguments_without_writing(
    arguments, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["msrs_mlst", "msrs_mlst_supervised"])
def test_loads_bundled_policy_by_name(name, tmp_path, open_study):
    write_image(tmp_path / "a.png", np.arange(256, dtype=np.uint8).reshape(16, 16))
    assert run_stylize(name, tmp_path / "a.png", tmp_path / "b.png") == 0
    assert read_gray(tmp_path / "b.png").shape == (16, 16)
    assert open_study(methods=name).get_main_fit(name) == POLICY_DIRECTORIES[name]


def test_copies_bundled_files_and_preserves_edits(tmp_path, capsys):
    assert main(["copy", str(tmp_path)]) == 0
    assert len(list(tmp_path.glob("notebooks/*.ipynb"))) == 6
    preset = tmp_path / "params" / "smoke.yaml"
    preset.write_text("profile: smoke # edited")
    assert main(["copy", str(tmp_path)]) == 1
    assert preset.read_text().endswith("edited")
    options = ["--notebooks", str(tmp_path / "notebooks"), "--out", str(tmp_path)]
    assert main(["run", str(preset), *options]) == 1
    assert "would replace" in capsys.readouterr().err
