"""Reading `.pt` files without running code from them."""

import os
import pickle
import sys
import types
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch

from cmst_utils import CmstError
from cmst_utils.detectors.yolo.checkpoint import read_state_dict
from cmst_utils.detectors.yolo.export import create_standalone_network
from cmst_utils.detectors.yolo.network import build_network
from cmst_utils.params.detector import PROFILES, DetectorSettings

SMOKE = DetectorSettings(**PROFILES["smoke"])


class PickledCall:
    """Pickles as a call of `function`."""

    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def assert_same_state(path, model):
    torch.testing.assert_close(read_state_dict(path), dict(model.state_dict()), rtol=0, atol=0)


@pytest.mark.parametrize("protocol", [2, 4])
def test_reads_half_precision_ema_from_training_checkpoint(protocol, tmp_path):
    model = build_network(DetectorSettings(model="yolo11n"), 3).half()
    model.to(memory_format=torch.channels_last)
    model.args = types.SimpleNamespace(data=Path("data.yaml"))
    checkpoint = {
        "model": torch.nn.Linear(1, 1),
        "ema": model,
        "best_fitness": np.float64(0.5),
        "train_results": defaultdict(list, loss=[np.arange(3)]),
    }
    torch.save(checkpoint, tmp_path / "last.pt", pickle_protocol=protocol)
    assert_same_state(tmp_path / "last.pt", model)


def test_reads_exported_detector(tmp_path):
    model = create_standalone_network(build_network(SMOKE, 2))
    torch.save({"model": model}, tmp_path / "detector.pt")
    assert_same_state(tmp_path / "detector.pt", model)


def test_reads_classes_of_uninstalled_module(tmp_path, monkeypatch):
    module = types.ModuleType("former_library")
    module.Layer = type("Layer", (torch.nn.BatchNorm2d,), {"__module__": module.__name__})
    model = torch.nn.Sequential(module.Layer(3))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, module.__name__, module)
        torch.save({"model": model, "ema": None}, tmp_path / "old.pt")
    assert_same_state(tmp_path / "old.pt", model)


def test_never_calls_pickled_functions(tmp_path):
    marker = str(tmp_path / "marker")
    model = torch.nn.Linear(2, 3)
    model.extra = [
        PickledCall(os.mkdir, marker),
        PickledCall(exec, f"import os; os.mkdir({marker!r})"),
        PickledCall(pickle.loads, pickle.dumps(PickledCall(os.mkdir, marker))),
    ]
    torch.save({"model": model}, tmp_path / "weights.pt")
    assert_same_state(tmp_path / "weights.pt", model)
    assert not Path(marker).exists()


@pytest.mark.parametrize("file_type", ["pickle", "truncated", "safetensors"])
def test_invalid_weights_error_names_file(file_type, tmp_path):
    path = tmp_path / ("weights.safetensors" if file_type == "safetensors" else "weights.pt")
    torch.save({"model": torch.nn.Linear(2, 3)}, path)
    payload = pickle.dumps(PickledCall(os.mkdir, str(tmp_path / "marker")))
    path.write_bytes(payload if file_type == "pickle" else path.read_bytes()[:500])
    with pytest.raises(CmstError, match=rf"Cannot read detector\.weights, .*{path.name}"):
        build_network(SMOKE.model_copy(update={"weights": path}), 2)
    assert not (tmp_path / "marker").exists()
