"""From an experiment's sections in params.yaml to its typed config. This imports the task and the network."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from icoterra.errors import InputError, format_list
from icoterra.experiments.config import TRAINING_KEYS, ExperimentConfig, create_config
from icoterra.experiments.tasks.spec import TaskSpec, get_task_spec
from icoterra.pipeline.experiment_params import SECTION_NAMES, ExperimentParams
from icoterra.pipeline.layout import PARAMS_FILE
from icoterra.pipeline.params import Params, resolve_experiment_params
from icoterra.registry import get_option_parameters, is_user_defined, load_component

_RUN_KEYS = ("network", "options", "seed", "seeds", "tuning")


def select_network_settings(network: str, train: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of the section `train` that a built-in network takes. A user's gets only `train.options`."""
    parameters = {} if is_user_defined(network) else get_option_parameters(load_component("network", network), 3)
    return {key: value for key, value in train.items() if key in parameters}


@dataclass(frozen=True)
class ExperimentSettings:
    """The experiment `name` of `params`, which needs only the sections that `prepare` declares."""

    params: Params
    name: str

    @cached_property
    def sections(self) -> ExperimentParams:
        return resolve_experiment_params(self.params, self.name)

    @cached_property
    def task_spec(self) -> TaskSpec:
        return get_task_spec(load_component("task", self.sections.task))

    @property
    def sweep_options(self) -> dict[str, Any]:
        return self._select_task_settings(self.sections.sweep.model_dump())

    def create_config(self) -> ExperimentConfig:
        """Raise `InputError`, naming params.yaml and the experiment, if a setting is invalid or is never read."""
        sections = self.sections
        train = self._train_section
        task_options = self._select_task_settings(train | {"fov": sections.grid.fov}) | sections.options
        if sections.data:
            task_options["data"] = sections.data
        selects_folds = self.task_spec.has_folds and train["folds"] != "all"
        try:
            self._check_sections()
            return create_config(
                sections.train.network,
                sections.task,
                task_options=task_options,
                network_options=select_network_settings(sections.train.network, train) | sections.train.options,
                training={key: train[key] for key in TRAINING_KEYS},
                folds=train["folds"] if selects_folds else None,
                seeds=None if train["seeds"] == "auto" else train["seeds"],
                first_seed=sections.train.seed,
            )
        except InputError as error:
            raise InputError(f"{PARAMS_FILE}: experiment {self.name}: {error}") from error

    def select_training_settings(self, config: ExperimentConfig) -> dict[str, Any]:
        """Return the settings that affect training, nested as in params.yaml."""
        sections = self.sections
        train = {key: value for key, value in self._train_section.items() if key in self._list_training_keys()}
        if train["seeds"] == "auto":
            train["seeds"] = len(config.seeds)
        grid = sections.grid.model_dump(include=self._list_read_keys()["grid"])
        return {"task": sections.task, "data": sections.data, "options": sections.options, "train": train, "grid": grid}

    def list_unread_keys(self) -> list[str]:
        """Return the dotted keys in the experiment's own entry that nothing reads."""
        entry = self.params.experiment_settings[self.name]
        read_keys = self._list_read_keys()
        return [
            f"{section}.{key}"
            for section in SECTION_NAMES
            for key in getattr(entry, section)
            if key not in read_keys[section]
        ]

    def format_unread_keys(self, keys: list[str]) -> str:
        return (
            f"its entry sets {format_list(keys)}, which neither the task {self.sections.task} nor the network "
            f"{self.sections.train.network} reads. Remove that; a task's own arguments go in options, and a "
            "network's in train.options."
        )

    @cached_property
    def _train_section(self) -> dict[str, Any]:
        return self.sections.train.model_dump(mode="json")

    def _select_task_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The shared sections describe the built-in tasks, so a user's task on its own data gets only `options`."""
        if is_user_defined(self.sections.task) and not self.task_spec.uses_project_images:
            return {}
        parameters = get_option_parameters(load_component("task", self.sections.task), 1)
        return {key: value for key, value in settings.items() if key in parameters}

    def _list_training_keys(self) -> set[str]:
        train = self._train_section
        keys = {*TRAINING_KEYS, *_RUN_KEYS, *self._select_task_settings(train)}
        keys |= set(select_network_settings(self.sections.train.network, train))
        if self.task_spec.has_folds:
            keys.add("folds")
        return keys

    def _list_read_keys(self) -> dict[str, set[str]]:
        keys = {
            "grid": {"level", "orientation", *self._select_task_settings(self.sections.grid.model_dump())},
            "train": self._list_training_keys(),
            "sweep": set(self.sweep_options),
            "forest": set(self.sections.forest.model_dump()) - {"response"},
        }
        if self.task_spec.features == "view_quality":
            keys["grid"].add("fov")
            keys["train"].add("blocks")  # their count is that of the coarser levels among the features
            keys["forest"].add("response")
        return keys

    def _check_sections(self) -> None:
        if unread_keys := self.list_unread_keys():
            raise InputError(self.format_unread_keys(unread_keys))
        sections = self.sections
        if self.task_spec.uses_project_images and sections.data:
            raise InputError(f"the task {sections.task} reads data.images, so data must be unset; got {sections.data}.")
        folds = sections.train.folds
        if self.task_spec.has_folds and folds != "all" and max(folds) >= self.params.split.folds:
            raise InputError(f"train.folds count from 0, so they must be below split.folds; got {folds}.")
        max_stride = 2**sections.grid.level
        if "stride" in self.sweep_options and max_stride % sections.sweep.stride:
            raise InputError(f"sweep.stride must be a power of two up to {max_stride}; got {sections.sweep.stride}.")
