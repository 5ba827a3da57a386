"""Real weather: our network against a flat one, SFNO and the HEALPix U-Net, and on five grids.

python benchmarks/forecast.py surface|wind|grids FOLDER

An existing FOLDER is resumed. `surface` and `wind`, which share their tuning, need torch-harmonics 1.0 and nvidia-physicsnemo.
"""

import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from equal_time import Hyperparameters, RunResult, format_hyperparameters, run_seeds, tune_networks
from forecast_runs import FLAT, HEALPIX_UNET, LEVEL, SERIES, SHARED_OPTIONS, TEST_STRIDE, TRAINING, run_network
from projects import get_data_directory
from results import (
    BETTER_MODELS_COLUMN,
    call_cached,
    format_better_models,
    format_interval,
    format_table,
    record_section,
)

from icoterra.experiments.analysis.forecasts import tabulate_lead_scores
from icoterra.experiments.analysis.ranking import rank_grids
from icoterra.experiments.config import create_config
from icoterra.experiments.results import EvaluationResult
from icoterra.experiments.runner import Experiment, evaluate_experiment, train_experiment
from icoterra.grid import Grid
from icoterra.pipeline.executor import run_with_progress

OURS = "fuller"
TRAINING_SECONDS = 60
TUNING_SECONDS = 15
# Each side gets four trials on the validation period of `surface`: two forms by two learning rates.
CANDIDATE_OPTIONS: dict[str, list[dict[str, Any]]] = {
    OURS: [{"widths": [16, 24], "depths": [3, 3]}, {"widths": [16, 16], "depths": [2, 3]}],
    FLAT: [{"width": 16, "depth": 4, "coarse_depth": 0}, {"width": 16, "depth": 3, "coarse_depth": 3}],
    "SFNO": [
        {"embed_dim": 32, "num_layers": 3, "scale_factor": 1},
        {"embed_dim": 24, "num_layers": 2, "scale_factor": 1},
    ],
    HEALPIX_UNET: [{"widths": [16, 16], "expansion": 1}, {"widths": [12], "expansion": 2}],
}
LEARNING_RATES = (0.005, 0.015)
GRIDS = ("healpix", "fuller", "hexagons", "cubed-sphere", "latlon")
GRID_TRAINING = TRAINING | {"steps": 1000, "learning_rate": 0.015, "device": "cpu"}
_LEAD_HOURS = (24, 72, 120)
_MAX_EXTREME = 100  # times the largest true anomaly; a run beyond it has diverged
_TITLES = {
    "surface": "Forecasts: real weather beside other networks",
    "wind": "Forecasts: a second series with the same settings",
}

Results = Mapping[str, list[RunResult]]


def tabulate_rmse(results: Results) -> pd.DataFrame:
    """Return the RMSE by model and seed, for (quantity, lead). `wind` is the root mean square over its components."""
    tables = []
    for name, runs in results.items():
        for seed, run in enumerate(runs):
            table = pd.DataFrame(run["scores"]).assign(seed=seed)
            is_kept = (table["model"] == "network") | ((name, seed) == (OURS, 0))
            tables.append(table[is_kept].replace({"model": {"network": name}}))
    scores = pd.concat(tables).replace({"variable": {"u10": "wind", "v10": "wind"}})
    scores = scores[scores["variable"].isin(["wind", "t2m"]) & scores["lead_hours"].isin(_LEAD_HOURS)]
    squares = scores.assign(square=scores["rmse"] ** 2)
    return squares.pivot_table("square", ["model", "seed"], ["variable", "lead_hours"], sort=False) ** 0.5


def _get_label(name: str) -> str:
    return "icoterra" if name == OURS else name


def _format_year(runs: list[RunResult], key: str) -> str:
    return ", ".join(f"{run[key]:.2f}" if run["year_extreme"] < _MAX_EXTREME else "diverges" for run in runs)


def record_contest(series: str, hyperparameters: Mapping[str, Hyperparameters], results: Results) -> None:
    rmse = tabulate_rmse(results)
    means = rmse.groupby("model", sort=False).mean()
    peers = [name for name in results if name != OURS]
    ratios = means.loc[OURS] / means.loc[peers].min()
    half_ranges = (rmse.groupby("model").max() - rmse.groupby("model").min()) / 2
    rows = []
    for name in [*results, "climatology", "persistence"]:  # at whole days, anomaly persistence equals persistence
        runs = results.get(name)
        cells = [
            f"{means.loc[name, key]:.2f}" + (f" ±{half_ranges.loc[name, key]:.2f}" if runs else "") for key in means
        ]
        rows.append([_get_label(name), *cells])
    rows.append(["ours over the best peer's", *(f"{ratio:.3f}" for ratio in ratios)])
    year_rows = [
        [
            _get_label(name),
            f"{np.mean([run['steps'] for run in runs]):,.0f}",
            _format_year(runs, "year_extreme"),
            _format_year(runs, "year_variance"),
        ]
        for name, runs in results.items()
    ]
    year_table = format_table(["", "Training steps", "Largest anomaly in a year", "Variance of the wind"], year_rows)
    header = ["", *(f"{name}, {hours / 24:g} d" for name, hours in means)]
    prefix = "forecast" if series == "surface" else "forecast_wind"
    metrics = {f"{prefix}_error_over_best_peer": ratios.xs(24, level="lead_hours").mean()}
    for hours in _LEAD_HOURS[1:]:
        metrics[f"{prefix}_{hours}h_error_over_best_peer"] = ratios.xs(hours, level="lead_hours").mean()
        metrics[f"{prefix}_{hours}h_wind_over_climatology"] = (
            means.loc[OURS, ("wind", hours)] / means.loc["climatology", ("wind", hours)]
        )
    day_ratio = metrics[f"{prefix}_error_over_best_peer"]
    best_peer = (means.loc[peers] / means.loc[OURS]).xs(24, axis=1, level="lead_hours").mean(axis=1).idxmin()
    winner = f"The {best_peer} wins" if day_ratio > 1 else "Ours wins"
    summary = f"**{winner} after a day**: ours has {day_ratio:.2f} times the error of the best peer."
    if series == "surface":
        text = f"""
RMSE by area on six-hourly GFS analyses at 5.625°, from every {TEST_STRIDE}th start from 2026-03-20 on: `t2m` in K, and the wind's two components in m/s. Values are means of three seeds, with half their range.
The series is under a year long, so these are not WeatherBench scores, and climatology has no seasons.

{format_table(header, rows)}

{summary}

Each network then runs for a year of 1,461 steps from the first test start. For each seed, its largest anomaly and the variance of its wind in time are given over the true ones.

{year_table}

Every network has the inputs, optimiser and multi-step schedule of the [tutorial](tutorial-forecast.md), and trains for {TRAINING_SECONDS} processor seconds on one core. Ours runs on Fuller's level {LEVEL},
the flat network and SFNO (torch-harmonics 1.0) on the file's lattice, and the U-Net of nvidia-physicsnemo 2.3 on HEALPix's level {LEVEL}. The last two are far below the size and training that their authors give them.
Each had four trials of {TUNING_SECONDS} seconds on the validation period, where ours was also designed, in about 45 more. A flat network with a `coarse_depth` is a U-Net.
The trials chose {format_hyperparameters(hyperparameters).replace(OURS, "icoterra")}.
"""
    else:
        text = f"""
Our network and the best peer, trained anew on the winds of `gfs_wind10m_5p625.nc` alone, and tested on its last 20%.

{format_table(header, rows)}

{summary}

{year_table}
"""
    record_section(_TITLES[series], f"python benchmarks/forecast.py {series} FOLDER", metrics, text)


def run_contest(series: str, directory: Path) -> None:
    run_trial = partial(run_network, "surface", False)
    hyperparameters = tune_networks(directory / "tuning", run_trial, CANDIDATE_OPTIONS, LEARNING_RATES, TUNING_SECONDS)
    if series != "surface":
        hyperparameters = {name: hyperparameters[name] for name in (OURS, FLAT)}
    results = run_seeds(directory / series, partial(run_network, series, True), hyperparameters, TRAINING_SECONDS)
    record_contest(series, hyperparameters, results)


def _run_grid(directory: Path, name: str) -> str:
    torch.set_num_threads(1)
    file, options = SERIES["surface"]
    options = options | SHARED_OPTIONS | {"data": get_data_directory() / file, "evaluation_steps": None}
    experiment = Experiment(
        create_config("forecast", "fields", task_options=options, training=GRID_TRAINING), Grid(name, LEVEL)
    )
    training, networks = train_experiment(experiment)
    (directory / name).mkdir(exist_ok=True)
    evaluate_experiment(experiment, training.runs, [network.state_dict() for network in networks]).save(
        directory / name
    )
    return name


def rank_real_grids(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    run_with_progress(
        "grids", [partial(call_cached, directory, partial(_run_grid, directory), name) for name in GRIDS], local=True
    )
    evaluations = {name: EvaluationResult.load(directory / name) for name in GRIDS}
    ranking = rank_grids(evaluations)
    rmse = (
        tabulate_lead_scores(evaluations)
        .query("lead_hours == 24")
        .pivot(index="model", columns="variable", values="rmse")
    )
    models = dict(sorted(ranking["models"].items(), key=lambda item: item[1]["error"]["value"]))
    variables = SERIES["surface"].options["inputs"]
    rows = [
        [
            name,
            f"{model['cells']:,}",
            format_interval(model["error"]),
            *(f"{rmse.loc[name, variable]:.2f}" for variable in variables),
            format_better_models(ranking, name),
        ]
        for name, model in models.items()
    ]
    header = ["Grid", "Cells", "Error", *(f"`{name}`" for name in variables), BETTER_MODELS_COLUMN]
    text = f"""
The [tutorial](tutorial-forecast.md)'s comparison: the network `forecast` on GFS analyses at 5.625°, for {GRID_TRAINING["steps"]:,} steps with three seeds. The error is pooled over the variables and the first two days,
in percent of climatology's, which has no seasons in this short series. The next columns are RMSE after a day, in K, m/s and percent of cloud cover.
The grids differ in their counts of cells, so this ranks their sizes as well as their shapes.

{format_table(header, rows)}
"""
    metrics = {f"forecast_error_{name}": model["error"]["value"] for name, model in models.items()}
    record_section("Grids: five grids on real weather", "python benchmarks/forecast.py grids FOLDER", metrics, text)


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in (*SERIES, "grids"):
        sys.exit(__doc__)
    output_directory = Path(sys.argv[2]).resolve()
    if sys.argv[1] == "grids":
        rank_real_grids(output_directory / "grids")
    else:
        run_contest(sys.argv[1], output_directory)
