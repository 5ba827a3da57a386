import copy
import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounter
from torch.nn import functional

from icoterra import InputError
from icoterra.training import loop
from icoterra.training.config import TrainingConfig
from icoterra.training.hardware import enable_autocast
from icoterra.training.loop import BatchLoss, DivergedError, Trainer, TrainingModule, create_optimizer, draw_batches

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


class CachedScale(nn.Module):
    """Caches a function of its weight in evaluation mode, until it is next put in training mode."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(()))
        self.cached_scale = None

    def train(self, mode=True):
        if mode:
            self.cached_scale = None
        return super().train(mode)

    def forward(self, values):
        if self.training:
            return values * self.weight.exp()
        if self.cached_scale is None:
            self.cached_scale = self.weight.exp()
        return values * self.cached_scale


class NoiseRegression(TrainingModule):
    """Fits noise with dropout and batch norm. Training uses both random generators, and validation uses torch's."""

    def __init__(self, **settings):
        defaults = {"epochs": 6, "batch_size": 8, "learning_rate": 0.05, "weight_decay": 0.1, "device": "cpu"}
        self.config = TrainingConfig(**defaults | settings)
        self.inputs, self.targets = torch.randn(2, 20, 3, generator=torch.Generator().manual_seed(1))
        self.steps_per_epoch = self.config.count_steps_per_epoch(20)
        self.build_count = 0

    def create_network(self):
        self.build_count += 1
        return nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 3), CachedScale())

    def iter_losses(self, network, rng, device):
        for indices in draw_batches(20, self.config, rng):
            with enable_autocast(device, self.config.precision):
                outputs = network(self.inputs[indices].to(device, non_blocking=True))
            loss = functional.mse_loss(outputs.float(), self.targets[indices].to(device, non_blocking=True))
            yield BatchLoss(loss, len(indices), {"mean": outputs.mean()})

    def validate(self, network, device):
        torch.rand(3, device=device)
        return {"val_loss": functional.mse_loss(network(self.inputs.to(device)).cpu(), self.targets).item()}

    def select_best_epoch(self, history):
        return min(len(history) - 1, 2)


def assert_same_weights(network, expected):
    torch.testing.assert_close(network.state_dict(), expected.state_dict(), rtol=0, atol=0)


def run_with_new_trainers(**settings):
    """Return all checkpoints of a run that is rebuilt from its serialised state at each one."""
    checkpoints = [Trainer(NoiseRegression(**settings), 7).run_until_checkpoint(None)]
    while not checkpoints[-1].finished:
        torch.rand(1)
        checkpoints.append(Trainer(NoiseRegression(**settings), 7).run_until_checkpoint(checkpoints[-1].state))
    return checkpoints


@pytest.fixture(autouse=True)
def fake_clock(monkeypatch):
    """Each reading advances the loop's clock by one second, so that an epoch lasts one second."""
    monkeypatch.setattr(loop, "monotonic", itertools.count().__next__)
    monkeypatch.delenv("ICOTERRA_CHECKPOINT_SECONDS", raising=False)


@pytest.mark.parametrize("clip_norm", [None, 0.1])
def test_run_equals_plain_pytorch_loop(clip_norm):
    module = NoiseRegression(gradient_clip_norm=clip_norm, schedule="cosine")
    network, history = Trainer(module, 7).run()

    torch.manual_seed(7)
    reference = module.create_network()
    optimizer = torch.optim.AdamW(reference.parameters(), 0.05, weight_decay=0.1, fused=True)
    for epoch in range(3):  # up to the best epoch
        optimizer.param_groups[0]["lr"] = 0.05 * (1 + math.cos(math.pi * (epoch / 6))) / 2
        total_loss = 0
        for indices in np.split(np.random.default_rng([7, epoch + 1]).permutation(20), [8, 16]):
            optimizer.zero_grad()
            loss = functional.mse_loss(reference(module.inputs[indices]), module.targets[indices])
            loss.backward()
            if clip_norm:
                assert nn.utils.clip_grad_norm_(reference.parameters(), clip_norm) > clip_norm
            optimizer.step()
            total_loss += loss.item() * len(indices)
        assert history[epoch]["train_loss"] == pytest.approx(total_loss / 20)
    assert len(history) == 6
    assert_same_weights(network, reference)
    assert torch.equal(network(module.inputs), reference.eval()(module.inputs))  # no cache from a later epoch


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("seconds", "patience", "expected_epochs"),
    [
        ("0", None, [1, 2, 3, 4, 5, 6]),
        ("0", 2, [1, 2, 3, 4, 5]),
        ("1.5", 2, [2, 4, 5]),
        ("3", None, [3, 6]),
        ("", 2, [5]),
    ],
)
def test_resumed_run_equals_uninterrupted_run(monkeypatch, device, seconds, patience, expected_epochs):
    monkeypatch.setenv("ICOTERRA_CHECKPOINT_SECONDS", seconds)
    trainer = Trainer(NoiseRegression(patience=patience, device=device), 7)
    network, history = trainer.run()
    for checkpoints in (run_with_new_trainers(patience=patience, device=device), list(trainer.iter_checkpoints())):
        assert [len(checkpoint.history) for checkpoint in checkpoints] == expected_epochs
        assert checkpoints[-1].history == history
        assert_same_weights(trainer.load_best_network(checkpoints[-1].state), network)


def test_network_is_built_once_and_not_for_finished_run(monkeypatch):
    monkeypatch.setenv("ICOTERRA_CHECKPOINT_SECONDS", "0")
    trainer = Trainer(NoiseRegression(), 7)
    *_, checkpoint = trainer.iter_checkpoints()
    assert trainer.run_until_checkpoint(checkpoint.state) == checkpoint
    assert trainer.module.build_count == 1

    monkeypatch.delattr(torch, "save")
    trainer.run()
    assert trainer.module.build_count == 2
    epochs = list(trainer.iter_epochs())
    assert epochs == [(checkpoint.history[:count], count == 6) for count in range(1, 7)]
    assert trainer.module.build_count == 3


def test_caller_and_run_have_independent_random_numbers():
    trainer = Trainer(NoiseRegression(), 7)
    expected_history = trainer.run()[1]
    torch.manual_seed(0)
    expected_draws = [torch.rand(()) for _ in range(6)]
    torch.manual_seed(0)
    draws, histories = zip(*((torch.rand(()), history) for history, _ in trainer.iter_epochs()), strict=True)
    assert list(draws) == expected_draws
    assert histories[-1] == expected_history


def test_compiled_run_keeps_keys_and_is_not_recompiled_on_resume(monkeypatch):
    counter = CompileCounter()  # a backend that runs the captured graph eagerly
    compile_network = torch.compile
    monkeypatch.setattr(torch, "compile", lambda *args, **kwargs: compile_network(*args, **kwargs, backend=counter))
    monkeypatch.setenv("ICOTERRA_CHECKPOINT_SECONDS", "0")
    expected_network, expected_history = Trainer(NoiseRegression(), 7).run()
    assert counter.frame_count == 0

    assert run_with_new_trainers(compile=True)[-1].history == expected_history
    network, _ = Trainer(NoiseRegression(compile=True), 7).run()
    assert counter.frame_count == 2  # batches of 8 and of 4
    assert type(network) is nn.Sequential
    assert_same_weights(network, expected_network)


def test_meta_steps_fail_only_if_host_reads_tensor():
    module = NoiseRegression(gradient_clip_norm=1, precision="bfloat16")
    assert [batch.loss.device.type for batch in Trainer(module, 0).run_steps_on_meta()] == ["meta", "meta"]

    synchronizing = copy.copy(module)
    synchronizing.iter_losses = lambda *args: (batch for batch in module.iter_losses(*args) if batch.loss > 0)
    with pytest.raises(RuntimeError, match="meta"):
        Trainer(synchronizing, 0).run_steps_on_meta()


@pytest.mark.parametrize(
    ("dtype", "device", "expected"),
    [(torch.float32, "cpu", True), (torch.cfloat, "cpu", False), (torch.float32, "meta", False)],
)
def test_optimizer_is_fused_only_where_supported(dtype, device, expected):
    groups = [{"params": [nn.Parameter(torch.ones(2, dtype=dtype, device=device))]}]
    assert bool(create_optimizer(groups, NoiseRegression().config).defaults["fused"]) == expected


def test_divergence_and_empty_epoch_are_errors():
    module = NoiseRegression()
    module.targets[0] = math.nan
    with pytest.raises(DivergedError, match="train_loss became NaN in epoch 1"):
        Trainer(module, 0).run()
    module.iter_losses = lambda *_: iter(())
    with pytest.raises(InputError, match="Epoch 1 has no training batch"):
        Trainer(module, 0).run()


@pytest.mark.parametrize("setting", ["-1", "soon", "nan"])
def test_invalid_checkpoint_interval_is_rejected(monkeypatch, setting):
    monkeypatch.setenv("ICOTERRA_CHECKPOINT_SECONDS", setting)
    with pytest.raises(InputError, match=f"ICOTERRA_CHECKPOINT_SECONDS.*got '{setting}'"):
        Trainer(NoiseRegression(), 0).run_until_checkpoint(None)


@pytest.mark.parametrize(("name", "value"), [("gradient_clip_norm", 0), ("precision", "float16"), ("device", "gpu")])
def test_invalid_setting_is_rejected(name, value):
    with pytest.raises(InputError, match=f"{name} must be .*; got {value!r}"):
        replace(NoiseRegression().config, **{name: value})
