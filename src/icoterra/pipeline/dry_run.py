"""A single pass through a user's task, network or climate model, which records the modules and files it accesses.

`user_inputs` starts this module as a process: `python -m icoterra.pipeline.dry_run REQUEST.json RESULT.json`.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from icoterra.experiments.tasks.spec import get_task_spec
from icoterra.experiments.tasks.supervised import Task
from icoterra.files import read_json, write_json
from icoterra.grid import Grid, Orientation
from icoterra.pipeline.access_recorder import AccessRecorder
from icoterra.pipeline.experiment_settings import select_network_settings
from icoterra.registry import is_user_defined, load_component
from icoterra.training.config import TrainingConfig

_BATCH_SIZE = 8
_CPU_CONFIG = TrainingConfig(epochs=1, batch_size=_BATCH_SIZE, learning_rate=0, device="cpu")
_MAX_FULL_PASS_SAMPLES = 2048  # beyond this, all samples are loaded only if evenly spaced batches open new files
_PROBE_BATCH_COUNT = 16
_IMAGE_CHANNELS = 3
_IMAGE_CLASSES = 10  # a placeholder: the class count is known only after the stage `images`
_CLIMATE_SAMPLE_COUNT = 1000


def _run_experiment(recorder: AccessRecorder, request: dict[str, Any], grid: Grid, is_first_grid: bool) -> None:
    """Build the task and the network on `grid`, load samples, and run the network in training and evaluation mode."""
    task_factory = load_component("task", request["task"])
    network_factory = load_component("network", request["network"])
    options = select_network_settings(request["network"], request["train"]) | request["train"]["options"]
    if get_task_spec(task_factory).uses_project_images:
        network = network_factory(grid, _IMAGE_CHANNELS, _IMAGE_CLASSES, **options)
        for is_training in (True, False):
            network.train(is_training)(torch.rand(2, _IMAGE_CHANNELS, len(grid)))
        return
    task = task_factory(grid, **request["task_options"])
    if is_user_defined(request["task"]) and is_first_grid:
        _load_samples(recorder, task)
    network = network_factory(grid, task.in_channels, task.out_channels, **options)
    training_rows, _, test_rows = map(np.asarray, task.split())
    for is_training in (True, False):
        outputs, targets = task.compute_outputs(network.train(is_training), training_rows[:2], _CPU_CONFIG)
        task.loss(outputs, targets)
        task.sum_errors(outputs.detach(), targets)
    task.groups(test_rows)
    with torch.no_grad():
        task.draw_figures(network)


def _load_samples(recorder: AccessRecorder, task: Task) -> None:
    rows = np.concatenate([np.asarray(part, int) for part in task.split()])
    batches = [rows[start : start + _BATCH_SIZE] for start in range(0, len(rows), _BATCH_SIZE)]
    if len(rows) > _MAX_FULL_PASS_SAMPLES:
        task.batch(batches[0])
        path_count = len(recorder.read)
        for index in np.linspace(0, len(batches) - 1, _PROBE_BATCH_COUNT).astype(int):
            task.batch(batches[index])
        if len(recorder.read) == path_count:
            return
    for batch in batches:
        task.batch(batch)


def _prepare_climate_model(request: dict[str, Any]) -> Callable[[], None]:
    from icoterra.climate.data.planet import generate_planet_cover, generate_planet_normals
    from icoterra.climate.data.samples import build_samples

    normals = generate_planet_normals([2000])
    samples = build_samples(normals, generate_planet_cover(normals))
    samples = samples[np.linspace(0, len(samples) - 1, _CLIMATE_SAMPLE_COUNT).astype(int)]

    def fit_and_predict() -> None:
        fit = load_component("climate model", request["kind"])
        predict = fit(samples, 0, **request["options"])
        predict(samples.normals)

    return fit_and_predict


def main(request_path: Path, result_path: Path) -> None:
    """Execute the request in `request_path`, and write the recorded accesses and any errors to `result_path`."""
    request = read_json(request_path)
    recorder = AccessRecorder()
    if "kind" in request:
        jobs = [_prepare_climate_model(request)]
    else:
        grids = [Grid(name, request["level"], Orientation(**request["orientation"])) for name in request["grids"]]
        jobs = [partial(_run_experiment, recorder, request, grid, grid is grids[0]) for grid in grids]
    errors = []
    with recorder.record():
        for job in jobs:
            try:
                job()
            except Exception as error:  # the stage that runs this code reports it in full
                errors.append(f"{type(error).__name__}: {error}")
    accesses = {name: sorted(getattr(recorder, name)) for name in ("sources", "read", "written", "listed", "modules")}
    write_json(result_path, accesses | {"errors": errors})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
