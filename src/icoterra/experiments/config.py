"""The settings of an experiment, and their only defaults."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from icoterra.errors import InputError
from icoterra.experiments.tasks.spec import TaskSpec, get_task_spec
from icoterra.registry import ComponentKind, check_options, load_component
from icoterra.training.config import TrainingConfig

Component = str | Callable[..., Any]  # a built-in's name, `file.py:name`, or the function or class itself
TRAINING_KEYS = tuple(field.name for field in fields(TrainingConfig))
DEFAULT_STEPS = 500
DEFAULT_SEED_COUNT = 3  # one run cannot be ranked
_DEFAULT_EPOCHS = 5
_DEFAULT_LEARNING_RATE = 0.01
_POSITIVE_KEYS = ("steps", "epochs", "batch_size", "learning_rate", "patience", "gradient_clip_norm")


@dataclass(frozen=True, kw_only=True)
class ExperimentConfig:
    """All that determines an experiment's result on a given grid. `create_config` builds a validated one."""

    task: Component
    task_options: Mapping[str, Any]
    network: Component
    network_options: Mapping[str, Any]
    training: TrainingConfig
    folds: tuple[int, ...] | None  # None selects all of the task's
    seeds: tuple[int, ...]

    def load_task_factory(self) -> Callable[..., Any]:
        return _load_if_named("task", self.task)

    def load_network_factory(self) -> Callable[..., Any]:
        return _load_if_named("network", self.network)

    def to_json(self) -> dict[str, Any]:
        """Requires that `task` and `network` are names."""
        return asdict(self)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        converted: dict[str, Any] = {
            "training": TrainingConfig(**content["training"]),
            "folds": content["folds"] and tuple(content["folds"]),
            "seeds": tuple(content["seeds"]),
        }
        return cls(**content | converted)


def create_config(
    network: Component,
    task: Component,
    *,
    task_options: Mapping[str, Any] | None = None,
    network_options: Mapping[str, Any] | None = None,
    training: Mapping[str, Any] | None = None,
    folds: Sequence[int] | None = None,
    seeds: int | Sequence[int] | None = None,
    first_seed: int = 0,
) -> ExperimentConfig:
    """Fill in the defaults, and raise `InputError` for a setting that is unknown or invalid.

    Args:
        network: What builds the network from `(grid, in_channels, out_channels, **network_options)`.
        task: What builds the task from `(grid, **task_options)`.
        task_options: Checked against the signature of `task`.
        network_options: Checked against the signature of `network` if that is a name.
        training: Fields of `TrainingConfig`.
        folds: Those to train on; by default, all of the task's.
        seeds: A list, or a count that starts at `first_seed`. The default is 3, or 1 for a task with folds.
        first_seed: See `seeds`.
    """
    task_factory = _load_if_named("task", task)
    task_spec = get_task_spec(task_factory)
    check_options(task_factory, 1, task_options or {}, _format_component("task", task))
    if isinstance(network, str):  # a function's annotations need not be resolvable, as in a notebook
        check_options(load_component("network", network), 3, network_options or {}, f"The network {network}")
    if folds is not None and (len(folds) == 0 or len(set(folds)) < len(folds)):
        raise InputError(f"folds must be a non-empty list of unique numbers; got {folds!r}.")
    return ExperimentConfig(
        task=task,
        task_options=dict(task_options or {}),
        network=network,
        network_options=dict(network_options or {}),
        training=_create_training_config(training or {}, task_spec),
        folds=None if folds is None else tuple(folds),
        seeds=_list_seeds(seeds, first_seed, task_spec),
    )


def _load_if_named(kind: ComponentKind, component: Component) -> Callable[..., Any]:
    return load_component(kind, component) if isinstance(component, str) else component


def _format_component(kind: ComponentKind, component: Component) -> str:
    name = component if isinstance(component, str) else getattr(component, "__name__", "")
    return f"The {kind} {name}".rstrip()


def _create_training_config(settings: Mapping[str, Any], task_spec: TaskSpec) -> TrainingConfig:
    if unknown := sorted(set(settings) - set(TRAINING_KEYS)):
        raise InputError(
            f"Training has no setting {unknown[0]}. It has {', '.join(TRAINING_KEYS)}. "
            "A task's settings go in task_options, and a network's in network_options."
        )
    defaults = {
        "steps": DEFAULT_STEPS,
        "epochs": _DEFAULT_EPOCHS,
        "batch_size": task_spec.batch_size,
        "learning_rate": _DEFAULT_LEARNING_RATE,
    }
    values: dict[str, Any] = defaults | dict(settings)
    check_options(TrainingConfig, 0, values, "Training")
    for key in _POSITIVE_KEYS:
        if values.get(key) is not None and not values[key] > 0:
            raise InputError(f"{key} must be above 0; got {values[key]!r}.")
    if "epochs" not in settings and values["steps"] is not None:
        values["epochs"] = min(_DEFAULT_EPOCHS, values["steps"])
    return TrainingConfig(**values)


def _list_seeds(seeds: int | Sequence[int] | None, first_seed: int, task_spec: TaskSpec) -> tuple[int, ...]:
    if seeds is None:
        seeds = 1 if task_spec.has_folds else DEFAULT_SEED_COUNT
    values = range(first_seed, first_seed + seeds) if isinstance(seeds, int) else dict.fromkeys(seeds)
    if not values or min(values) < 0:
        raise InputError(f"seeds must be a positive count or a non-empty list of numbers from 0; got {seeds!r}.")
    return tuple(values)
