"""The typed results of an experiment on one grid, and their files. Loading them does not import torch."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from icoterra.experiments.forecast_results import ForecastResult
from icoterra.experiments.tasks.spec import Metric, TaskSpec
from icoterra.files import write_atomically, write_json
from icoterra.io.versioned import read_versioned_json

FORMAT_VERSION = 3
_TRAINING_FILE = "training.json"
_EVALUATION_FILE = "evaluation.json"
_SCORES_FILE = "scores.npz"
_TABLE_FILE = "viewpoints.csv"


@dataclass(frozen=True)
class Run:
    """One network to train."""

    name: str  # unique within an experiment on one grid
    fold: int
    seed: int

    def get_model_file(self, directory: Path) -> Path:
        """Return the path of this run's saved network, in the `directory` of its `TrainingResult`."""
        return directory / f"{self.name}.safetensors"


@dataclass(frozen=True)
class TrainedRun(Run):
    history: list[dict[str, float]]  # the metrics of each epoch
    best_epoch: int  # the index in `history` of the epoch whose weights were kept


@dataclass(frozen=True)
class TrainingResult:
    metric: Metric
    runs: list[TrainedRun]
    tuned_settings: dict[str, Any] = field(default_factory=dict)  # they replaced those of the config

    def get_best_score(self, run: TrainedRun) -> float:
        """Return the validation score of the weights that `run` kept."""
        return run.history[run.best_epoch][self.metric.validation_key]

    def save(self, directory: Path) -> None:
        write_json(directory / _TRAINING_FILE, {"format": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def load(cls, directory: Path) -> Self:
        content = read_versioned_json(directory / _TRAINING_FILE, FORMAT_VERSION)
        runs = [TrainedRun(**run) for run in content["runs"]]
        return cls(Metric(**content["metric"]), runs, content["tuned_settings"])


@dataclass(frozen=True)
class TaskFigure:
    """A figure from `Task.draw_figures`, as the content of its files."""

    title: str
    png: bytes = field(repr=False)
    pdf: bytes = field(repr=False)

    def _repr_png_(self) -> bytes:
        """Jupyter displays this."""
        return self.png


@dataclass(frozen=True, kw_only=True)
class EvaluationResult:
    """The test of all runs. `Scores` describes the arrays and the table; each run is one of its networks."""

    task_spec: TaskSpec
    cell_count: int
    folds: np.ndarray  # (runs,)
    errors: np.ndarray
    groups: np.ndarray
    chance: float
    table: pd.DataFrame
    extra_metrics: Mapping[str, float | None] = field(default_factory=dict)
    sample_metrics: Mapping[str, np.ndarray] = field(default_factory=dict)
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    figures: list[TaskFigure] = field(default_factory=list)
    forecast: ForecastResult | None = None

    @property
    def metrics(self) -> dict[str, float | None]:
        """The task's metric over all runs, and then its extra ones."""
        metric = self.task_spec.metric
        return {metric.test_key: float(metric.from_error(self.errors.mean())), **self.extra_metrics}

    @staticmethod
    def get_table_file(directory: Path) -> Path:
        return directory / _TABLE_FILE

    @staticmethod
    def load_table(directory: Path) -> pd.DataFrame:
        return pd.read_csv(directory / _TABLE_FILE)

    def save(self, directory: Path) -> None:
        with write_atomically(directory / _TABLE_FILE) as temporary_path:
            self.table.to_csv(temporary_path, index=False)
        arrays: dict[str, Any] = {"format": FORMAT_VERSION, "chance": self.chance, "folds": self.folds}
        arrays |= {"errors": self.errors, "groups": self.groups, **self.sample_metrics, **self.arrays}
        with write_atomically(directory / _SCORES_FILE) as temporary_path:
            np.savez_compressed(temporary_path, allow_pickle=False, **arrays)
        for index, figure in enumerate(self.figures):
            for suffix, content in (("png", figure.png), ("pdf", figure.pdf)):
                with write_atomically(_get_figure_file(directory, index, suffix)) as temporary_path:
                    temporary_path.write_bytes(content)
        if self.forecast:
            self.forecast.save(directory)
        summary = {
            "format": FORMAT_VERSION,
            "task_spec": self.task_spec.to_json(),
            "cell_count": self.cell_count,
            "extra_metrics": dict(self.extra_metrics),
            "sample_metrics": list(self.sample_metrics),
            "arrays": list(self.arrays),
            "figures": [figure.title for figure in self.figures],
            "has_forecast": self.forecast is not None,
        }
        write_json(directory / _EVALUATION_FILE, summary)

    @classmethod
    def load(cls, directory: Path) -> Self:
        summary = read_versioned_json(directory / _EVALUATION_FILE, FORMAT_VERSION)
        with np.load(directory / _SCORES_FILE) as stored:
            arrays = dict(stored)
        return cls(
            task_spec=TaskSpec.from_json(summary["task_spec"]),
            cell_count=summary["cell_count"],
            folds=arrays["folds"],
            errors=arrays["errors"],
            groups=arrays["groups"],
            chance=float(arrays["chance"]),
            table=cls.load_table(directory),
            extra_metrics=summary["extra_metrics"],
            sample_metrics={name: arrays[name] for name in summary["sample_metrics"]},
            arrays={name: arrays[name] for name in summary["arrays"]},
            figures=[_load_figure(directory, index, title) for index, title in enumerate(summary["figures"])],
            forecast=ForecastResult.load(directory) if summary.get("has_forecast") else None,
        )


def _get_figure_file(directory: Path, index: int, suffix: str) -> Path:
    """A title is the user's text, so it is not part of a path."""
    return directory / f"figure-{index + 1}.{suffix}"


def _load_figure(directory: Path, index: int, title: str) -> TaskFigure:
    png, pdf = (_get_figure_file(directory, index, suffix).read_bytes() for suffix in ("png", "pdf"))
    return TaskFigure(title, png, pdf)
