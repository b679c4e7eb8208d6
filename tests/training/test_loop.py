import pytest
import torch

from cmst_utils import CmstError
from cmst_utils.common.runtime import CHECKPOINT_FILE, RuntimeContext
from cmst_utils.training import Phase, run_optimizer_step, train


def train_network(output_directory, stop_after=None, scale=1.0):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    losses = []

    def run_step(batch):
        if len(losses) == stop_after:
            raise KeyboardInterrupt
        loss = scale * (network(batch["x"]) - 1).square().mean()
        losses.append(loss)
        run_optimizer_step(optimizer, loss)
        return {"error": loss}

    def sample_batch(step_index, rng):
        return {"x": torch.tensor(rng.random((4, 3))).float()}

    phases = [
        Phase(name, 10, sample_batch, run_step, [optimizer], lambda progress: 1 - progress)
        for name in "ab"
    ]
    history = train(
        network, phases, RuntimeContext(output_directory, checkpoint_seconds=0), 0, "float32"
    )
    return history, torch.cat([p.flatten() for p in network.parameters()]), len(losses)


@pytest.mark.parametrize("stop_after", [3, 10, 14])
def test_resumed_run_equals_uninterrupted_run(tmp_path, stop_after):
    history, weights, _ = train_network(tmp_path / "uninterrupted")
    with pytest.raises(KeyboardInterrupt):
        train_network(tmp_path / "resumed", stop_after)
    resumed_history, resumed_weights, step_count = train_network(tmp_path / "resumed")
    assert step_count == 20 - stop_after
    assert resumed_history == history
    assert torch.equal(resumed_weights, weights)


def test_truncated_checkpoint_restarts_training(tmp_path):
    history, _, _ = train_network(tmp_path)
    path = tmp_path / CHECKPOINT_FILE
    path.write_bytes(path.read_bytes()[:500])
    with pytest.warns(UserWarning, match="corrupt"):
        assert train_network(tmp_path)[0] == history


def test_non_finite_loss_error_names_learning_rate(tmp_path):
    with pytest.raises(CmstError, match=r"'error' loss is not finite.*learning_rate"):
        train_network(tmp_path, scale=float("nan"))
