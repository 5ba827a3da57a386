"""Every grid on waves and on shallow water, and the other cell shapes on UC Merced.

    python benchmarks/twelve_grids.py FOLDER          (an existing FOLDER is resumed)
    python benchmarks/twelve_grids.py FOLDER train    (only the training, which uses a GPU if there is one)

Shallow water requires torch-harmonics, unless FOLDER already has its states.
"""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from evaluation import train_and_evaluate
from results import call_cached
from twelve_experiments import (
    IMAGE_GRIDS,
    STATES_FILE_NAME,
    VARIANTS,
    Results,
    create_dense_experiment,
    create_image_experiment,
    find_bracketing_levels,
)
from water import write_states

from icoterra.grid import NAMES


def _get_gpu_name() -> str | None:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


def run_dense_case(directory: Path, task_name: str, grid_name: str, level: int, shape_aware: bool) -> dict[str, Any]:
    result = train_and_evaluate(create_dense_experiment(directory, task_name, grid_name, level, shape_aware))
    return {"errors": result.errors.mean(axis=1).tolist(), "gpu": _get_gpu_name()}


def run_image_case(grid_name: str) -> dict[str, Any]:
    result = train_and_evaluate(create_image_experiment(grid_name))
    return {"errors": result.errors.tolist(), "groups": result.groups.tolist(), "gpu": _get_gpu_name()}


def run_all_cases(directory: Path) -> tuple[Results, Results]:
    """Return the results of the dense runs and of the image runs."""
    directory.mkdir(parents=True, exist_ok=True)
    if not (directory / STATES_FILE_NAME).exists():
        write_states(1, directory / STATES_FILE_NAME)
    dense_cases = [
        (task_name, grid_name, level, shape_aware)
        for grid_name in NAMES
        for level in find_bracketing_levels(grid_name)
        for task_name, shape_aware in VARIANTS
    ]
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    os.environ.update(MALLOC_TRIM_THRESHOLD_=str(2**30), MALLOC_MMAP_THRESHOLD_=str(2**30))  # as in the pipeline
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        image_futures = {(name,): pool.submit(call_cached, directory, run_image_case, name) for name in IMAGE_GRIDS}
        run_case = partial(run_dense_case, directory)
        dense_futures = {case: pool.submit(call_cached, directory, run_case, *case) for case in dense_cases}
        dense_results: Results = {case: future.result() for case, future in dense_futures.items()}
        image_results: Results = {case: future.result() for case, future in image_futures.items()}
    return dense_results, image_results


def main(directory: Path, train_only: bool) -> None:
    dense_results, image_results = run_all_cases(directory)
    if not train_only:
        from twelve_results import record_dense_results, record_image_results  # training alone needs no Matplotlib

        record_dense_results(directory, dense_results)
        record_image_results(image_results)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[2:] not in ([], ["train"]):
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), train_only=sys.argv[2:] == ["train"])
