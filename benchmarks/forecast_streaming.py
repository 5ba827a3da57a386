"""Training on a series that is streamed from compressed files, beside the same series in memory.

python benchmarks/forecast_streaming.py
"""

import tempfile
import time
import tracemalloc
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
import xarray as xr
from forecast_runs import LEVEL, SERIES, SHARED_OPTIONS, TRAINING
from projects import get_data_directory
from results import format_table, record_section

from icoterra import Grid
from icoterra.experiments.tasks.fields import windows
from icoterra.experiments.tasks.fields.task import FieldTask
from icoterra.memory import configure_malloc
from icoterra.nn import SphereForecastNet
from icoterra.training.config import TrainingConfig
from icoterra.training.loop import Trainer

REPEAT_COUNT = 10
SAMPLE_COUNT = 1024
CHUNK_STEPS = 100  # as in WeatherBench 2's stores at this resolution
_CONFIG = TrainingConfig(**TRAINING | {"batch_size": 4}, steps=SAMPLE_COUNT // 4, learning_rate=0.01, device="cpu")


def write_series(directory: Path) -> dict[str, Path]:
    file, options = SERIES["surface"]
    series = xr.load_dataset(get_data_directory() / file)[options["inputs"]].astype(np.float32).drop_encoding()
    series = xr.concat([series] * REPEAT_COUNT, "time")
    series["time"] = pd.date_range("2000", periods=series.sizes["time"], freq="6h")
    chunks = (CHUNK_STEPS, series.sizes["lat"], series.sizes["lon"])
    paths = {"NetCDF": directory / "series.nc", "Zarr": directory / "series.zarr"}
    netcdf_encoding = {"chunksizes": chunks, "zlib": True, "complevel": 1}
    series.to_netcdf(paths["NetCDF"], encoding=dict.fromkeys(series, netcdf_encoding))
    series.to_zarr(paths["Zarr"], encoding={name: {"chunks": chunks} for name in series}, consolidated=False)
    return paths


def open_task(path: Path, is_streamed: bool) -> FieldTask:
    with patch.object(windows, "MAX_VALUES_IN_MEMORY", 0 if is_streamed else 2**40):
        return FieldTask(Grid("fuller", LEVEL), path, validation=0.001, **SHARED_OPTIONS)


def measure_training_seconds(task: FieldTask) -> float:
    """Return the CPU seconds of training on `SAMPLE_COUNT` samples, after a warm-up."""
    build = partial(SphereForecastNet, task.grid, task.in_channels, task.out_channels)
    Trainer(task.create_training_module(build, replace(_CONFIG, steps=2), 0), 0).run()
    start = time.process_time()
    Trainer(task.create_training_module(build, _CONFIG, 0), 0).run()
    return time.process_time() - start


def measure_reading(task: FieldTask) -> tuple[float, int]:
    """Return the CPU seconds and the peak bytes of reading the same count of samples, with no training."""
    steps = task.dataset.list_window_steps(task.split()[0], task.options.rollout_steps)
    start = time.process_time()
    tracemalloc.start()
    for _ in task.dataset.reader.iter_batches(steps, _CONFIG, np.random.default_rng(0)):
        pass
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return time.process_time() - start, peak_bytes


def main() -> None:
    configure_malloc()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as directory:
        paths = write_series(Path(directory))
        task = open_task(paths["Zarr"], is_streamed=False)
        series_bytes = 4 * task.samples * task.dataset.reader.values_per_step
        training_seconds = measure_training_seconds(task)
        costs = {name: measure_reading(open_task(path, is_streamed=True)) for name, path in paths.items()}
    rows = [
        [name, f"{seconds / training_seconds:.2f}", f"{size / 1e6:.0f} MB"] for name, (seconds, size) in costs.items()
    ]
    text = f"""
The GFS series, repeated {REPEAT_COUNT} times to {series_bytes / 1e6:.0f} MB, and compressed in chunks of {CHUNK_STEPS} steps. That is under the limit for streaming, which is forced here.
The processor time of reading {SAMPLE_COUNT:,} samples is given over that of training the network `forecast` on them, on one core. Below 1, the reading thread keeps ahead of training.
No GPU was measured, which would need its samples sooner.

{format_table(["Format", "Reading over training", "Peak memory of the buffers"], rows)}
"""
    metrics = {"forecast_reading_over_training": max(seconds for seconds, _ in costs.values()) / training_seconds}
    record_section("Speed: streaming a forecast series", "python benchmarks/forecast_streaming.py", metrics, text)


if __name__ == "__main__":
    main()
