"""Check the layers and the training loop on a GPU against the CPU, then time the grid study's network there.

PYTHONPATH=src python benchmarks/gpu.py     (it needs only torch, NumPy, SciPy, pandas and safetensors)
"""

import copy
import warnings
from functools import partial

import torch
from flat import build_flat_network
from oracle import build_reference_network
from results import format_table, record_section
from timing import measure_median_seconds
from torch import nn

from icoterra import Grid
from icoterra import nn as sphere
from icoterra.grid.sphere import view_frames
from icoterra.training.checkpoints import override_checkpoint_interval
from icoterra.training.config import TrainingConfig
from icoterra.training.hardware import enable_autocast, enable_determinism
from icoterra.training.loop import BatchLoss, Trainer, TrainingModule

GPU = torch.device("cuda")
BATCH_SIZE = 200
GRID_NAMES = ["fuller", "healpix", "hexagons", "triangles", "latlon"]
TOLERANCE = 2e-5  # of the largest value; TF32 is 20 times further off
PUBLISHED_DISCO_MILLISECONDS = 0.33 + 0.34  # forward and backward: 64 channels at 1°, batch 1, on an H100


def build_layers(grid):
    """Each takes (batch, 64, cells)."""
    layers = {
        "convolution": sphere.SphereConv(grid, 64, 64),
        "grouped, strided convolution": sphere.SphereConv(grid, 64, 8, 5, 2, groups=4),
        "shape-aware": sphere.SphereShapeConv(grid, 64, 8),
        "spectral": sphere.SphereSpectralConv(grid, 64, 8, 6),
        "attention": sphere.SphereSwinBlock(grid, 64, 4, shifted=True),
        "maximum": sphere.SphereMaxPool(grid),
        "mean": sphere.SphereAvgPool(grid, by_area=True),
        "global mean": sphere.GlobalMeanPool(grid, by_area=True),
        "nearest": sphere.SphereUpsample(grid),
        "bilinear": sphere.SphereUpsample(grid, mode="bilinear"),
        "cells": sphere.ToCells(grid),
    }
    networks = {name: nn.Sequential(sphere.ToFaces(grid), layer) for name, layer in layers.items()}
    networks["image"] = nn.Sequential(sphere.ToEquirectangular(grid, 16, 32), sphere.FromEquirectangular(grid, 16, 32))
    return networks


def compute_outputs_and_gradients(layer, inputs, **placement):
    layer = copy.deepcopy(layer).to(**placement)
    inputs = inputs.to(**placement).requires_grad_()
    with enable_determinism(inputs.device):
        outputs = layer(inputs)
        gradients = torch.autograd.grad(outputs.sin().sum(), [inputs, *layer.parameters()])
    return [tensor.detach().cpu() for tensor in (outputs, *gradients)]


def measure_difference(layer, inputs):
    """Return the largest relative difference between float32 on the GPU and float64 on the CPU."""
    expected = compute_outputs_and_gradients(layer, inputs, dtype=torch.double)
    actual = compute_outputs_and_gradients(layer, inputs, device=GPU)
    return max(
        float((value - reference).abs().max() / reference.abs().max().clamp(min=1e-3))
        for reference, value in zip(expected, actual, strict=True)
    )


def project_random_images(grid, count):
    """Return images on the sphere, with NaN around them."""
    frames = torch.tensor(view_frames(torch.rand(count).numpy() * 360, torch.rand(count).numpy() * 180 - 90))
    return sphere.ImageProjection(grid, masked=True)(torch.rand(count, 3, 32, 32), frames)


class ConstantTargetModule(TrainingModule):
    def __init__(self, build, inputs, device):
        self.build = build
        self.inputs = inputs
        self.steps_per_epoch = 4
        self.config = TrainingConfig(epochs=3, batch_size=4, learning_rate=1e-3, device=device)

    def create_network(self):
        return self.build()

    def iter_losses(self, network, rng, device):
        for _ in range(self.steps_per_epoch):
            batch = self.inputs[rng.permutation(len(self.inputs))[:4]].to(device)
            yield BatchLoss((network(batch) - 1).square().mean())


def check_resumption(build, inputs):
    """A run that is resumed after every epoch must end with exactly the weights of an unbroken one."""
    trainer = Trainer(ConstantTargetModule(lambda: nn.Sequential(build(), nn.Dropout(0.2)), inputs, "cuda"), 0)
    state = None
    with override_checkpoint_interval(0):
        for epoch_count in (1, 2, 3):
            checkpoint = trainer.run_until_checkpoint(state)
            assert len(checkpoint.history) == epoch_count
            state = checkpoint.state
    unbroken = trainer.run()[0]
    torch.testing.assert_close(trainer.load_best_network(state).state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def check_training():
    """Return the largest relative difference of an epoch's loss from the CPU's."""
    grid = Grid("fuller", 4)
    cases = [(partial(sphere.LiftedResNet, grid, 5, 16, [1, 1], unfold=True), project_random_images(grid, 8))]
    for network_class in (sphere.SphereUNet, sphere.SphereDenseSwin, sphere.SphereSpectralNet, sphere.SphereSwin):
        for case_grid in (grid, Grid("hexagons", 3)):
            cases.append((partial(network_class, case_grid, 3, 2), torch.randn(8, 3, len(case_grid))))
    cases.append((partial(sphere.SphereResNet, grid, 5, 16, [1, 1]), torch.randn(8, 3, len(grid))))
    differences = []
    for build, inputs in cases:
        histories = [Trainer(ConstantTargetModule(build, inputs, device), 0).run()[1] for device in ("cpu", "cuda")]
        differences += [abs(cpu["train_loss"] / gpu["train_loss"] - 1) for cpu, gpu in zip(*histories, strict=True)]
        check_resumption(build, inputs)
    assert max(differences) < 1e-2, max(differences)
    return max(differences)


def run_step(network, inputs, precision="float32", is_training=True):
    with torch.set_grad_enabled(is_training):
        with enable_autocast(GPU, precision):
            loss = network(inputs).float().square().mean()
        if is_training:
            network.zero_grad()
            loss.backward()


def count_synchronisations(network, inputs):
    """Return how often a training step waits for the GPU."""
    run_step(network, inputs)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        run_step(network, inputs)
        torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


def measure_milliseconds(functions, call_count=5):
    """Return the time of one call of each function. Calls are queued, as a training loop's are."""

    def repeat_and_wait(function):
        for _ in range(call_count):
            function()
        torch.cuda.synchronize()

    seconds = measure_median_seconds({name: partial(repeat_and_wait, function) for name, function in functions.items()})
    return {name: 1e3 * value / call_count for name, value in seconds.items()}


def time_networks():
    grid = Grid("fuller", 5)
    spherical = sphere.SphereResNet(grid, 21)
    cells = torch.randn(BATCH_SIZE, 3, len(grid), device=GPU)
    image = torch.randn(BATCH_SIZE, 3, 80, 128, device=GPU).contiguous(memory_format=torch.channels_last)
    times = {}
    for job, network, is_training in (("Train", spherical, True), ("Infer", spherical.frozen(), False)):
        candidates = {
            "ours": (network, cells),
            "A.1": (build_reference_network(spherical).train(is_training), cells),
            "flat": (build_flat_network(network), image),
        }
        for precision in ("float32", "bfloat16"):
            times[job, precision] = measure_milliseconds(
                {
                    name: partial(run_step, module.to(GPU), inputs, precision, is_training)
                    for name, (module, inputs) in candidates.items()
                }
            )
    return times


def time_layer():
    """Return the milliseconds of one layer's forward and backward pass, on more cells than a 1° lattice has."""
    grid = Grid("cubed-sphere", 7)
    layer = sphere.SphereConv(grid, 64, 64).to(GPU)
    inputs = sphere.ToFaces(grid)(torch.randn(1, 64, len(grid))).to(GPU).requires_grad_()
    gradient = torch.randn_like(inputs)

    def run_passes(precision):
        with enable_autocast(GPU, precision):
            outputs = layer(inputs)
        torch.autograd.grad(outputs, [inputs, layer.weight], gradient.to(outputs.dtype))

    return measure_milliseconds({name: partial(run_passes, name) for name in ("float32", "bfloat16")}, 50)


def main():
    torch.manual_seed(0)
    differences = {}
    for grid in (Grid(name, 3) for name in GRID_NAMES):
        inputs = torch.randn(2, 64, len(grid))
        differences |= {
            (grid.name, key): measure_difference(layer, inputs) for key, layer in build_layers(grid).items()
        }
    max_difference = max(differences.values())
    assert max_difference < TOLERANCE, {key: value for key, value in differences.items() if value >= TOLERANCE}
    loss_difference = check_training()
    grid = Grid("fuller", 5)
    with enable_determinism(GPU):
        lifted = sphere.LiftedResNet(grid, 21, unfold=True).to(GPU)
        lifted_waits = count_synchronisations(lifted, project_random_images(grid, 32).to(GPU))
        times = time_networks()
        layer_times = time_layer()
    rows = [
        [*job, *(f"{value:.1f}" for value in row.values()), f"{row['flat'] / row['ours']:.2f}"]
        for job, row in times.items()
    ]
    text = f"""
On {", ".join(GRID_NAMES)}, each layer's output and gradients in float32 are within {max_difference:.0e} of the CPU's in float64, as a fraction of the
largest value. Ten short trainings have losses within {loss_difference:.0e} of the CPU's, and each, resumed after every epoch, ends with exactly the weights of an unbroken run.
Waits for the GPU in a training step of the lifted network: {lifted_waits}.

The grid study's network at level 5, in milliseconds for a batch of {BATCH_SIZE}, with PyTorch {torch.__version__}. All three are deterministic and not compiled, and none uses TF32.

{format_table(["Job", "Precision", "Ours", "Algorithm A.1", "A flat CNN", "Our speed over the flat one's"], rows)}

One `SphereConv` of 64 channels on 98,304 cells, at batch 1, takes {layer_times["float32"]:.2f} ms forward and backward in float32, and {layer_times["bfloat16"]:.2f} ms in bfloat16.
torch-harmonics publishes {PUBLISHED_DISCO_MILLISECONDS:.2f} ms for its DISCO layer on the 65,000 points of 1°, on an H100; we did not run it.
"""
    figures = {"gpu_layer_difference": max_difference, "gpu_lifted_waits": lifted_waits}
    figures |= {f"gpu_layer_{precision}_ms": value for precision, value in layer_times.items()}
    for (job, precision), row in times.items():
        prefix = f"gpu_{job.lower()}_{precision}"
        figures |= {f"{prefix}_ms": row["ours"], f"{prefix}_speedup": row["A.1"] / row["ours"]}
        figures[f"{prefix}_over_flat"] = row["flat"] / row["ours"]
    record_section("Speed: on a GPU", "python benchmarks/gpu.py", figures, text, torch.cuda.get_device_name())


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU.")
    main()
