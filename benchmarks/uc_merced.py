"""Spherical UC Merced from scratch: our networks against a DISCO ResNet and a flat one on latitude–longitude.

python benchmarks/uc_merced.py FOLDER     (requires torch-harmonics; an existing FOLDER is resumed)
"""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from equal_time import Hyperparameters, RunResult, format_hyperparameters, run_seeds, train_for_seconds, tune_networks
from flat import build_flat_network
from projects import UC_MERCED, get_data_directory
from results import BETTER_MODELS_COLUMN, ROOT, format_better_models, format_interval, format_table, record_section
from torch import Tensor, nn
from torch_harmonics import DiscreteContinuousConvS2, as_grid

from icoterra import Grid, Metric
from icoterra.experiments.analysis.ranking import GridErrors, rank_errors
from icoterra.experiments.tasks.images.scoring import build_shared_views
from icoterra.experiments.tasks.images.task import ImageTask
from icoterra.grid.sphere import to_lonlat
from icoterra.nn import LiftedResNet, SphereConv, SphereResNet, SphereSwin
from icoterra.report.items import apply_figure_style, create_panels, save_figure
from icoterra.report.maps import MapView, locate_pixels_on_grid
from icoterra.training.config import TrainingConfig

TRAINING_SECONDS = 80
TUNING_SECONDS = 12
LEARNING_RATES = (0.003, 0.01)
VIEW_COUNT = 4
OUR_NETWORKS = ["ResNet", "lifted ResNet", "Swin"]
PEER_NETWORKS = ["DISCO ResNet", "flat ResNet"]
CANDIDATE_OPTIONS = {name: [{"width": 8}, {"width": 16}] for name in OUR_NETWORKS + PEER_NETWORKS}
MAP_GRID = Grid("healpix", 1)  # the errors of the views in each of its cells are pooled

Results = Mapping[str, list[RunResult]]  # by network, for each seed


def build_disco_convolution(layer: SphereConv) -> nn.Module:
    lattice = as_grid("legendre-gauss", nlat=layer.side, nlon=72 >> (4 - layer.grid.level))
    channels = layer.in_channels, layer.out_channels
    return DiscreteContinuousConvS2(lattice, lattice, *channels, (3, 3), basis_type="harmonic", bias=False)


class ImageAdapter(nn.Module):
    """Applies a network for (batch, channels, rows, columns) to the cells of a `latlon` grid."""

    def __init__(self, network: nn.Module, row_count: int, memory_format: torch.memory_format) -> None:
        super().__init__()
        self.network = network
        self.row_count = row_count
        self.memory_format = memory_format

    def forward(self, x: Tensor) -> Tensor:
        image = x.unflatten(2, (self.row_count, -1))
        return self.network(image.contiguous(memory_format=self.memory_format))


def build_network(name: str, grid: Grid, width: int) -> nn.Module:
    build_resnet = partial(SphereResNet, grid, 21, width, [1, 1, 1])
    factories: dict[str, Callable[[], nn.Module]] = {
        "ResNet": build_resnet,
        "lifted ResNet": lambda: LiftedResNet(grid, 21, width, [1, 1, 1]),
        "Swin": lambda: SphereSwin(grid, 3, 21, width, [1, 2, 2]),
        "DISCO ResNet": lambda: ImageAdapter(
            build_flat_network(build_resnet(), build_disco_convolution), grid.side, torch.contiguous_format
        ),
        "flat ResNet": lambda: ImageAdapter(build_flat_network(build_resnet()), grid.side, torch.channels_last),
    }
    return factories[name]()


def run_network(name: str, options: dict[str, Any], learning_rate: float, seconds: float, seed: int) -> RunResult:
    grid = Grid("fuller" if name in OUR_NETWORKS else "latlon", 4)
    task = ImageTask(grid, get_data_directory() / UC_MERCED, flips=True, label_smoothing=0.1)
    config = TrainingConfig(epochs=1, batch_size=32, learning_rate=learning_rate, weight_decay=0.05, device="cpu")
    module = task.create_training_module(partial(build_network, name, grid, **options), config, 0)
    network, step_count = train_for_seconds(module, seconds, seed)
    with torch.no_grad():
        validation_loss = module.validate(network, torch.device("cpu"))["val_loss"]
    result: RunResult = {"validation": validation_loss, "steps": step_count}
    if seconds == TRAINING_SECONDS:  # tuning does not see the test images
        views = build_shared_views(len(task.test_groups), VIEW_COUNT)
        result["correct"] = task.evaluate_shard([network], config, views)["correct"][0].tolist()
        result["groups"] = task.test_groups.tolist()
    return result


def plot_error_maps(results: Results) -> None:
    view = MapView(400)
    accuracies = {name: np.mean([run["correct"] for run in runs], axis=0) for name, runs in results.items()}
    centres = build_shared_views(accuracies["ResNet"].shape[1], VIEW_COUNT)[..., 2, :].reshape(-1, 3)
    cells = MAP_GRID.locate(*to_lonlat(centres).T)
    with apply_figure_style():
        figure, axes = create_panels(len(results), 3, 1.5)
        for ax, name in zip(axes, results, strict=False):
            errors = 100 - 100 * np.bincount(cells, accuracies[name].ravel()) / np.bincount(cells)
            image = view.draw(ax, errors[locate_pixels_on_grid(view, MAP_GRID)], [], cmap="magma_r", vmin=10, vmax=70)
            ax.set_title(name)
        figure.colorbar(image, ax=axes[: len(results)], label="error (%)", shrink=0.7)
        save_figure(figure, [ROOT / "docs/uc-merced-errors.png"], "")


def record_comparison(hyperparameters: Mapping[str, Hyperparameters], results: Results) -> None:
    errors = {name: 1 - np.mean([run["correct"] for run in runs], axis=1) for name, runs in results.items()}
    groups = np.array(results["ResNet"][0]["groups"])
    ranking = rank_errors(
        {name: GridErrors(values, groups, 20 / 21, 2560) for name, values in errors.items()}, Metric()
    )
    step_counts = {name: np.mean([run["steps"] for run in runs]) for name, runs in results.items()}
    rows = [
        [name, f"{step_counts[name]:,.0f}", format_interval(model["error"]), format_better_models(ranking, name)]
        for name, model in ranking["models"].items()
    ]
    best_peer_error = min(errors[name].mean() for name in PEER_NETWORKS)
    better_networks = [name for name in OUR_NETWORKS if errors[name].mean() < best_peer_error]
    text = f"""
From scratch, on one fold. Our three networks run on Fuller's 2,560 cells. The two peers are our ResNet on 36 × 72 points, with the DISCO convolutions of
torch-harmonics, or with flat ones and zero padding. Each trains for {TRAINING_SECONDS} processor seconds on one core, with three seeds, so the figures compare the networks and are far from their best.
The lifted ResNet gets its extra steps by skipping the cells outside the image. Each test image is seen from {VIEW_COUNT} viewpoints.

{format_table(["Network", "Steps", "Test error (%)", BETTER_MODELS_COLUMN], rows)}

Of ours, these have less error than both peers: {", ".join(better_networks) or "none"}.

![Test error by viewpoint. Each cell pools only 35 views, so most of a map's pattern is which images fell there.](uc-merced-errors.png)

Each had four trials of {TUNING_SECONDS} seconds on validation images. They chose {format_hyperparameters(hyperparameters)}.
"""
    metrics = {
        f"uc_equal_time_error_{name.lower().replace(' ', '_')}": values.mean() for name, values in errors.items()
    }
    command = "python benchmarks/uc_merced.py FOLDER"
    record_section("Networks: UC Merced beside DISCO and a flat network", command, metrics, text)


def main(directory: Path) -> None:
    hyperparameters = tune_networks(directory, run_network, CANDIDATE_OPTIONS, LEARNING_RATES, TUNING_SECONDS)
    results = run_seeds(directory, run_network, hyperparameters, TRAINING_SECONDS)
    plot_error_maps(results)
    record_comparison(hyperparameters, results)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
