import json

import numpy as np
import pytest
import torch

from cmst_utils import CmstError, load_stylizer
from cmst_utils.data.sampling import to_tensor
from cmst_utils.params.mlst import MlstSettings
from cmst_utils.stylizers.mlst.operations import OPERATION_NAMES, OPERATIONS
from cmst_utils.stylizers.mlst.policy import Policy
from cmst_utils.stylizers.mlst.relaxed import RelaxedPolicy, sample_relaxed_gate
from cmst_utils.stylizers.mlst.search import compute_score_function_loss
from cmst_utils.stylizers.neural.networks.critic import ResnetCritic
from cmst_utils.stylizers.registry import METHODS
from cmst_utils.stylizers.serialization import save_stylizer

GRAY = np.random.default_rng(0).integers(0, 256, (12, 14), np.uint8)


def create_policy(*names, probability=0.9999, magnitude=0.5, **settings):
    policy = RelaxedPolicy(MlstSettings(stages=len(names), **settings))
    with torch.no_grad():
        policy.weights[range(len(names)), [OPERATION_NAMES.index(name) for name in names]] = 5
        policy.chances.fill_(probability)
        policy.magnitudes.fill_(magnitude)
    return policy


@pytest.mark.parametrize(
    ("name", "magnitude", "expected"),
    [
        ("brightness", 0.2, [0.35, 0.74]),
        ("contrast", 0.4, [0.325, 0.832]),
        ("solarize", 0.5, [0.25, 0.36]),
        ("gamma", -100, [0.5, 0.8]),
        ("invert", 0, [0.75, 0.36]),
        ("identity", 0, [0.25, 0.64]),
    ],
)
def test_operations_match_table_1(name, magnitude, expected):
    transform = OPERATIONS[OPERATION_NAMES.index(name)].transform
    assert transform(np.array([0.25, 0.64]), magnitude, 0.75) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(30))
def test_policy_matches_differentiable_policy(seed):
    torch.manual_seed(seed)
    relaxed = RelaxedPolicy(MlstSettings())
    noise = torch.rand(1, 4, 3)
    with torch.no_grad():
        relaxed.chances.fill_(0.9)
        relaxed.magnitudes.uniform_()
    expected = relaxed.apply_chains(to_tensor([GRAY]), noise)[0][0, 0].detach().numpy() * 255
    error = np.abs(relaxed.export().apply_chain(GRAY, noise[0].numpy()) - expected)
    assert np.quantile(error, 0.95) < 2  # rounding can move a pixel across solarize's threshold


def test_mixture_matches_eq_2():
    policy = create_policy("invert")
    with torch.no_grad():
        policy.weights[0, OPERATION_NAMES.index("identity")] = 5 + 0.05 * np.log(3)
    images = to_tensor([GRAY])
    mixed = policy.apply_mixture(images, torch.full((1, 1, 3), 0.5))
    assert torch.allclose(mixed, 0.25 * (1 - images) + 0.75 * images, atol=1e-5)


def test_relaxed_gate_matches_eq_3_and_its_probability():
    gate = sample_relaxed_gate(torch.tensor(0.8), torch.tensor(1 / 3), 0.5)
    assert gate.item() == pytest.approx(4 / 5)  # odds of (4 × 1/2)²
    gates = sample_relaxed_gate(torch.tensor(0.3), torch.linspace(0, 1, 10_001), 0.05)
    assert gates.mean().item() == pytest.approx(0.3, abs=0.002)


def test_solarize_uses_straight_through_gradient():
    policy = create_policy("solarize", magnitude=0.7, solarize_gradient="constant")
    noise = torch.full((1, 1, 3), 0.5)
    images = torch.tensor([[[[0.1, 0.2], [0.3, 0.9]]]], requires_grad=True)
    output = policy.apply_mixture(images, noise)
    output.sum().backward()
    assert output.flatten().tolist() == pytest.approx([0.1, 0.2, 0.3, 0.1], abs=1e-6)
    gradient = policy.magnitudes.grad[0, OPERATION_NAMES.index("solarize")].item()
    assert gradient == pytest.approx(4)  # Eq. 4
    assert images.grad.flatten().tolist() == pytest.approx([1, 1, 1, -1])


@pytest.mark.parametrize("threshold", [0.3, 0.7])
def test_threshold_gradient_matches_mean_intensity_gradient(threshold):
    policy = create_policy("solarize", magnitude=threshold)
    ramp = torch.linspace(0, 1, 1000).view(1, 1, 2, -1)
    policy.apply_chains(ramp, torch.full((1, 1, 3), 0.5))[0].mean().backward()
    gradient = policy.magnitudes.grad[0, OPERATION_NAMES.index("solarize")].item()
    assert gradient == pytest.approx(2 * threshold - 1, abs=0.01)


def test_score_function_loss_estimates_expected_cost_gradient():
    torch.manual_seed(0)
    policy = create_policy("invert", probability=0.3)
    output, log_probs = policy.apply_chains(
        torch.full((8000, 1, 2, 2), 0.2), torch.rand(8000, 1, 3)
    )
    compute_score_function_loss(
        output.mean((1, 2, 3)).view(4, -1), log_probs.view(4, -1)
    ).backward()
    gradient = policy.chances.grad[0, OPERATION_NAMES.index("invert")].item()
    assert gradient == pytest.approx(0.6, abs=0.03)


def test_summary_matches_eqs_9_and_10():
    summary = (
        create_policy("gamma", "gamma", "invert", probability=0.25, magnitude=0.2)
        .export()
        .summarize()
    )
    gamma = {key: values[OPERATION_NAMES.index("gamma")] for key, values in summary.items()}
    assert list(gamma.values()) == pytest.approx([2, 36, 0.5, 18])


def test_critic_parameter_count_matches_resnet_18_without_norms():
    published = 11_439_681
    norms = 9_600
    color_weights = 6_272
    added_biases = 64 + 896
    count = sum(parameter.numel() for parameter in ResnetCritic(64, 3).parameters())
    assert count == published - norms - color_weights + added_biases + 3 * 513


def test_loads_edited_json_and_rejects_out_of_range_values(tmp_path):
    save_stylizer(create_policy("invert", "blur").export(), METHODS["mlst"].stylizer, tmp_path)
    path = tmp_path / "stylizer.json"
    metadata = json.loads(path.read_text())
    stages = metadata["settings"]["stages"]
    assert stages[1] == {"blur": {"chosen": 1, "applied": 0.9999, "magnitude": 1}}
    stages[1]["blur"]["applied"] = 0
    path.write_text(json.dumps(metadata))
    assert np.array_equal(load_stylizer(tmp_path)(GRAY, rng=0), 255 - GRAY)
    stages[1]["blur"]["applied"] = 2
    path.write_text(json.dumps(metadata))
    with pytest.raises(CmstError, match="out of range"):
        load_stylizer(tmp_path)


def test_output_is_random_unless_seeded():
    policy = Policy()
    assert len({policy(GRAY).tobytes() for _ in range(30)}) > 5
    assert np.array_equal(policy(GRAY, rng=3), policy(GRAY, rng=3))
