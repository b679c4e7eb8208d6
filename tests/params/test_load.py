import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmst_utils import CmstError
from cmst_utils.common.bundled import PRESETS_DIRECTORY
from cmst_utils.params.load import load_params, parse_assignment
from cmst_utils.params.notebook import load_notebook_params
from cmst_utils.study.methods import load_methods
from cmst_utils.study.run_directory import save_params

CANONICAL_YAML = "profile: smoke\nname: café\nseeds: [1, 2]\nmlst:\n  learning_rate: 0.001\n"


def load_with_assignments(*assignments, preset="smoke"):
    return load_params(preset, [parse_assignment(text) for text in assignments])


@pytest.mark.parametrize(
    "path", sorted(PRESETS_DIRECTORY.glob("*.yaml")), ids=lambda path: path.stem
)
def test_preset_is_valid_and_round_trips(path, tmp_path):
    params = load_params(path.stem, [{"out_dir": tmp_path}])
    assert set(params.methods) <= set(load_methods(params))
    assert load_params(save_params(params)) == params


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_YAML.encode("utf-8-sig"),
        CANONICAL_YAML.encode("utf-16"),
        CANONICAL_YAML.replace("\n", "\r\n\r\n").encode(),
        CANONICAL_YAML.replace("  ", "\t").replace(": ", ":\t").encode(),
        CANONICAL_YAML.replace("0.001", "1e-3").replace("[1, 2]", "[01, 02]").encode(),
    ],
)
def test_encoding_and_whitespace_do_not_change_params(content, tmp_path):
    (tmp_path / "clean.yaml").write_bytes(CANONICAL_YAML.encode())
    (tmp_path / "saved.yaml").write_bytes(content)
    assert load_params(tmp_path / "saved.yaml") == load_params(tmp_path / "clean.yaml")


@pytest.mark.parametrize("content", ["seeds: [1]\nseeds: [2]", "- a list", "a: [", "#" * 2**21])
def test_rejects_invalid_file(content, tmp_path):
    (tmp_path / "invalid.yaml").write_text(content)
    with pytest.raises(CmstError, match=r"invalid\.yaml"):
        load_params(tmp_path / "invalid.yaml")


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("seed=3", "unknown key 'seed'. Did you mean 'seeds'"),
        ("thermal.pth=x", "thermal: unknown key 'pth'. Did you mean 'path'"),
        ("detector.step=3", "detector: unknown key 'step'. Did you mean 'steps'"),
        ("seeds=true", "seeds: expected a number"),
        ("seeds=[a]", "seeds: Input should be a valid integer"),
        ("real_frames=0", "real_frames: Input should be greater than or equal to 1"),
        ("synthetic_per_batch=8", "synthetic_per_batch: Input should be less than 8"),
        ("thermal=data/msrs", "thermal: this is a group"),
        ("profile=gpu", "profile: Input should be 'smoke'"),
        ("mlst.learning_rate=.nan", "mlst.learning_rate"),
    ],
)
def test_error_names_invalid_param(assignment, message):
    with pytest.raises(CmstError) as exc_info:
        load_with_assignments(assignment)
    assert message in str(exc_info.value)


def test_overrides_preserve_other_profile_values():
    params = load_with_assignments(
        "profile=cpu", "detector.epochs=2", "classes=[no, 007]", "name=1.10"
    )
    assert (params.detector.model, params.detector.get_step_count(80)) == ("small", 20)
    assert (params.classes, params.name) == (["no", "007"], "1.10")


def test_default_profile_and_out_dir_depend_on_thermal_path():
    generated = load_params()
    real = load_params(None, [{"thermal": {"path": "data/street"}}])
    assert (generated.profile, generated.out_dir.name) == ("demo", "demo")
    assert (real.profile, real.name, real.out_dir.name) == ("cpu", "street", "street")


def test_notebook_uses_latest_execution_of_settings_cell():
    namespace = {"In": ["# Settings\nsedes = [3]"], "sedes": [3]}
    with pytest.raises(CmstError, match="Did you mean 'seeds'"):
        load_notebook_params(namespace)
    namespace["In"] += ["# Settings\nseeds = [3]\nmethods = None", "unrelated = 1"]
    assert load_notebook_params(namespace | {"seeds": [3], "methods": None}).seeds == [3]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.sampled_from(["seeds", "thermal", "mlst.steps", "fit_on.mlst", "tuning", "real_frames"]),
    st.text("01-.e[]{}:,*&!'\" aé\t\n", max_size=12),
)
def test_arbitrary_value_loads_or_error_names_key(key, value):
    try:
        assert load_with_assignments(f"{key}={value}").profile == "smoke"
    except CmstError as error:
        assert key.split(".")[0] in str(error)


@pytest.mark.parametrize(
    ("key", "value", "expected_key"),
    [
        ("name", 2003, "name"),
        ("classes", ["car", 7], "classes"),
        ("thermal", {"val_sequences": 1.1}, "thermal.val_sequences"),
    ],
)
def test_rejects_papermill_number_for_string_field(key, value, expected_key):
    namespace = {"In": [f"# Parameters\n{key} = {value}"], key: value}
    with pytest.raises(CmstError, match=f"{expected_key} must be a string"):
        load_notebook_params(namespace)


def test_notebook_preserves_numeric_name_from_params_file(tmp_path):
    for name in ("2024", "02003", "1923_0001"):
        (tmp_path / "study.yaml").write_text(f"name: {name}")
        saved_path = save_params(load_params(tmp_path / "study.yaml", [{"out_dir": tmp_path}]))
        cell = "# Parameters\nparams_file = ''\nseeds = 3"
        params = load_notebook_params({"In": [cell], "params_file": saved_path, "seeds": 3})
        assert (params.name, params.seeds) == (name, [3])


@pytest.mark.parametrize("size", [0, 10, 500])
def test_reads_backup_of_truncated_run_params(size, tmp_path):
    params = load_params("smoke", [{"out_dir": tmp_path, "seeds": [5]}])
    path = save_params(params)
    path.write_bytes(path.read_bytes()[:size])
    assert load_params(path) == params


def test_edited_run_params_take_precedence_over_backup(tmp_path):
    path = save_params(load_params("smoke", [{"out_dir": tmp_path, "name": "first"}]))
    path.write_text(path.read_text().replace("name: first", "name: second"))
    assert load_params(path).name == "second"
