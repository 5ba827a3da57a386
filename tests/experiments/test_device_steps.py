"""A task's training step neither reads from the device nor uploads its tables again. `meta` stands in for a GPU."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from icoterra import Grid, Task
from icoterra.experiments.config import create_config
from icoterra.experiments.runner import Experiment
from icoterra.experiments.tasks.images.split_set import SplitImages
from icoterra.experiments.tasks.waves import Waves
from icoterra.io.images import ImageSet

GRID = Grid("isea", 2)
META = torch.device("meta")


def build_linear(grid, in_channels, out_channels):
    return nn.Conv1d(in_channels, out_channels, 1)


def build_classifier(grid, in_channels, out_channels):
    return nn.Sequential(nn.Flatten(), nn.Linear(in_channels * len(grid), out_channels))


class ClassesWithGaps(Task):
    """Every other sample has no inputs."""

    in_channels, out_channels, samples = 1, 2, 40

    def batch(self, rows):
        inputs = np.where(rows % 2, 1, np.nan)[:, None, None] * np.ones((1, len(self.grid)))
        return inputs, np.zeros((len(rows), len(self.grid)), int)


@pytest.fixture(params=["waves", "fields", "images", "user"])
def trainer(request, tmp_path):
    task = ClassesWithGaps if request.param == "user" else request.param
    network = build_linear
    options = {}
    if task == "fields":
        axes = {"time": pd.date_range("2001", periods=40), "lat": [-45.0, 45.0], "lon": [0.0, 120.0, 240.0]}
        values = np.random.default_rng(0).normal(size=(40, 2, 3))
        xr.Dataset({"tas": (list(axes), values)}, axes).to_netcdf(tmp_path / "series.nc")
        options = {"data": tmp_path / "series.nc", "history": 2, "rollout_steps": 2, "forcings": ["insolation"]}
    if task == "images":
        rows = np.arange(24)
        images = ImageSet(np.zeros((24, 8, 8, 3), np.uint8), rows % 2, np.array(["a", "b"]), rows.astype(str))
        options = {"data": SplitImages(images, rows % 4 - 1, rows), "crop": 0.7, "jitter": 0.2}
        network = build_classifier
    return create_trainer(network, task, options, batch_size=4)


def create_trainer(network, task, options=None, **training):
    experiment = Experiment(create_config(network, task, task_options=options, training=training), GRID)
    return experiment.create_trainer(experiment.list_runs()[0])


class OperatorLog(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.device_operators = []
        self.upload_shapes = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.is_meta:
            self.device_operators.append(operator.__name__)
            assert result.dtype != torch.float64, f"mps has no float64, which {operator} returns"
            if operator is torch.ops.aten._to_copy.default and args[0].is_cpu:
                self.upload_shapes.append(result.shape)
            if operator is torch.ops.aten.index.Tensor:
                assert all(index is None or index.is_meta for index in args[1]), "indices on the host"
        return result


def test_training_steps_run_on_the_meta_device(trainer):
    assert [batch.loss.device for batch in trainer.run_steps_on_meta(3)] == [META] * 3


def test_later_steps_upload_only_their_samples_and_do_not_scatter_gradients(trainer):
    trainer.module.progress = 1  # for fields, the phase with rollouts
    losses = trainer.module.iter_losses(trainer.module.create_network().to(META), np.random.default_rng(0), META)
    next(losses)
    with OperatorLog() as forward_log:
        loss = next(losses).loss
    with OperatorLog() as backward_log:
        loss.backward()
    assert forward_log.upload_shapes
    assert all(shape[0] <= 4 for shape in forward_log.upload_shapes)  # the batch size; every table is longer
    assert backward_log.device_operators
    assert not [
        name for name in backward_log.device_operators if name.startswith(("scatter", "index_add", "index_put"))
    ]


def test_only_batches_without_inputs_are_skipped_even_if_gradients_are_disabled():
    module = create_trainer(build_linear, ClassesWithGaps, batch_size=1, steps=None).module
    with torch.no_grad():
        losses = list(module.iter_losses(module.create_network(), np.random.default_rng(0), torch.device("cpu")))
    assert len(losses) == (ClassesWithGaps(GRID).split()[0] % 2).sum()


def test_a_subclass_of_a_built_in_task_is_trained_on_its_own_batches():
    class UnknownTargets(Waves):
        def batch(self, rows):
            inputs, targets = super().batch(rows)
            return inputs, targets * np.nan

    module = create_trainer(build_linear, UnknownTargets).module
    assert next(module.iter_losses(module.create_network(), np.random.default_rng(0), torch.device("cpu"))).loss == 0
