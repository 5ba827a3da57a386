"""The optimiser SOAP, against Adam and against its own invariance."""

import pytest
import torch

from icoterra.training.checkpoints import pack_state, unpack_state
from icoterra.training.soap import Soap


def minimize_loss(optimizer, compute_loss, step_count):
    for _ in range(step_count):
        optimizer.zero_grad()
        compute_loss().backward()
        optimizer.step()
    return compute_loss().item()


def create_regression():
    """Its inputs are strongly correlated, which a diagonal preconditioner cannot undo."""
    torch.manual_seed(0)
    inputs = torch.randn(64, 8).double() * torch.logspace(0, -2, 8) @ torch.linalg.qr(torch.randn(8, 8).double())[0]
    targets = inputs @ torch.randn(8, 8).double()
    weight = torch.zeros(8, 8, dtype=torch.float64, requires_grad=True)
    return weight, lambda: (inputs @ weight - targets).square().mean()


def test_on_a_vector_it_is_adamw():
    weights = [torch.linspace(-1, 2, 5).requires_grad_() for _ in range(2)]
    optimizers = Soap(weights[:1], 0.1, 0.2), torch.optim.AdamW(weights[1:], 0.1, (0.9, 0.98), 1e-10, 0.2)
    for weight, optimizer in zip(weights, optimizers, strict=True):
        minimize_loss(optimizer, lambda weight=weight: weight.cos().sum(), 30)
    torch.testing.assert_close(*weights)


def test_it_solves_an_ill_conditioned_regression_sooner_than_adam():
    losses = []
    for optimizer_type in (Soap, torch.optim.Adam):
        weight, compute_loss = create_regression()
        losses.append(minimize_loss(optimizer_type([weight], 0.05), compute_loss, 150))
    assert losses[0] < losses[1] / 3


def test_a_restored_state_continues_exactly():
    weight, compute_loss = create_regression()
    expected = minimize_loss(Soap([weight], 0.05), compute_loss, 45)
    weight, compute_loss = create_regression()
    minimize_loss(optimizer := Soap([weight], 0.05), compute_loss, 25)
    restored = Soap([weight], 0.05)
    restored.load_state_dict(unpack_state(pack_state(optimizer=optimizer.state_dict()))["optimizer"])
    assert minimize_loss(restored, compute_loss, 20) == expected


@pytest.mark.parametrize("shape", [(), (3, 1), (2, 3, 2, 2), (2, 2000)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_it_minimises_weights_of_any_shape_and_type(shape, dtype):
    torch.manual_seed(0)
    weight = torch.randn(shape, dtype=dtype, requires_grad=True)
    initial_loss = weight.abs().square().sum().item()
    assert minimize_loss(Soap([weight], 0.1), lambda: weight.abs().square().sum(), 100) < initial_loss / 10
