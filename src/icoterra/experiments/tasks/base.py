"""The interface between the experiment runner and a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor, nn

from icoterra.experiments.forecast_results import ForecastResult
from icoterra.experiments.tasks.spec import TaskSpec
from icoterra.grid import Grid
from icoterra.training.config import TrainingConfig
from icoterra.training.loop import TrainingModule

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Arrays = dict[str, np.ndarray]


class Scores(NamedTuple):
    """The test results of several networks. An error is the task's metric, converted so that lower is better."""

    errors: np.ndarray  # (networks, samples); a network's error is their mean
    groups: np.ndarray  # (samples,); samples that are not independent have the same number
    chance: float  # the error of a constant prediction
    # One row for each tested cell, with its `error`, its `weight` as a fraction of the sphere, and the first `twin`
    # whose expected error is the same. It is empty if errors have no location.
    table: pd.DataFrame
    metrics: Mapping[str, float | None] = {}  # extra scalar metrics
    sample_metrics: Mapping[str, np.ndarray] = {}  # extra (networks, samples) metrics, which get an interval
    arrays: Mapping[str, np.ndarray] = {}  # extra arrays to store with the result
    forecast: ForecastResult | None = None


class BaseTask(ABC):
    """A task on one grid. Every grid must get the same samples, in the same order."""

    task_spec: ClassVar[TaskSpec] = TaskSpec()
    grid: Grid
    in_channels: int
    out_channels: int
    folds: Sequence[int] = (0,)
    samples_left_out = 0  # in all splits, because their data is missing

    @abstractmethod
    def create_training_module(
        self, create_network: Callable[[], nn.Module], config: TrainingConfig, fold: int
    ) -> TrainingModule: ...

    @abstractmethod
    def create_example_inputs(self, network: nn.Module) -> Tensor:
        """Return a small (batch, in_channels, cells) input that `network` accepts, on the CPU."""

    @abstractmethod
    def list_test_shards(self, network: nn.Module) -> list[Any]:
        """Divide the test of networks like `network` into shards that can run in any process."""

    @abstractmethod
    def evaluate_shard(self, networks: Sequence[nn.Module], config: TrainingConfig, shard: Any) -> Arrays:
        """Test `networks`, which are in evaluation mode and on the device of `config`."""

    @abstractmethod
    def compute_scores(self, network: nn.Module, results: Sequence[Arrays]) -> Scores:
        """Combine the `results` of `evaluate_shard`, which are in the order of the shards."""

    @abstractmethod
    def describe_usage(self) -> tuple[dict[str, Any], Arrays]:
        """Return the settings and arrays that a saved network needs for new inputs.

        The key `inputs` names the kind that `predict` takes, and `places` is an output's shape after its channels.
        """

    def draw_figures(self, network: nn.Module) -> Mapping[str, "Figure"]:
        """Return Matplotlib figures for the report, by title. The default is none.

        Args:
            network: That of this grid's first run, in evaluation mode on the CPU. Gradients are disabled.
        """
        return {}
