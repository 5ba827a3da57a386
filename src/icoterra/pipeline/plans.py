"""The files that `prepare` writes for an experiment. Each later stage reads only those that affect its result."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from icoterra.experiments.config import ExperimentConfig
from icoterra.experiments.tasks.spec import TaskSpec
from icoterra.files import read_json, write_json
from icoterra.grid import Grid
from icoterra.io.versioned import read_versioned_json
from icoterra.registry import is_user_defined

FORMAT_VERSION = 3
_TRAINING_FILE = "train.json"
_SWEEP_FILE = "sweep.json"


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    config: ExperimentConfig
    task_spec: TaskSpec
    tuning: dict[str, Any] | None  # `train.tuning`
    settings: dict[str, Any]  # those of params.yaml that training reads, for MLflow and for pairing experiments
    is_pretrained: bool = False
    input_hashes: dict[str, str] = field(default_factory=dict)  # they make `train` stale when those inputs change

    @property
    def needs_local_files(self) -> bool:
        """Whether the experiment reads this machine's code or data, and so cannot run on a cluster."""
        config = self.config
        return (
            is_user_defined(str(config.task)) or is_user_defined(str(config.network)) or "data" in config.task_options
        )

    def save(self, directory: Path) -> None:
        converted = {"config": self.config.to_json(), "task_spec": self.task_spec.to_json()}
        write_json(directory / _TRAINING_FILE, {"format": FORMAT_VERSION} | vars(self) | converted)

    @classmethod
    def load(cls, directory: Path) -> Self:
        content = read_versioned_json(directory / _TRAINING_FILE, FORMAT_VERSION)
        del content["format"]
        content["config"] = ExperimentConfig.from_json(content["config"])
        content["task_spec"] = TaskSpec.from_json(content["task_spec"])
        return cls(**content)


def save_sweep_options(directory: Path, options: dict[str, Any]) -> None:
    """`options` are arguments of the task that affect only its test."""
    write_json(directory / _SWEEP_FILE, options)


def load_sweep_options(directory: Path) -> dict[str, Any]:
    return read_json(directory / _SWEEP_FILE)


def save_planned_grid(directory: Path, grid: Grid) -> None:
    write_json(directory / f"{grid.name}.json", grid.settings())


def load_planned_grid(directory: Path, grid_name: str) -> Grid:
    return Grid.from_settings(read_json(directory / f"{grid_name}.json"))
