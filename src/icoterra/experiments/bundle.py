"""Saving and loading a trained network, with the settings and arrays that new inputs need."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from icoterra.errors import InputError
from icoterra.experiments.probe import compute_probe, create_probe, describe_layer_change, is_same_probe, list_layers
from icoterra.experiments.tasks.base import Arrays, BaseTask
from icoterra.grid import Grid
from icoterra.io.tensors import load_tensors, read_header, save_tensors
from icoterra.nn.networks.base import FORMAT_VERSION, USAGE_KEY, GridNetwork, is_built_in_network
from icoterra.registry import BUILT_IN_COMPONENTS, resolve_import_path

_USER_NETWORK_KIND = "network of your own"  # stored in files
_PROBE_KEY = "probe"
_ORIGIN_ATTRIBUTE = "_icoterra_origin"
_ARRAY_PREFIX = f"{USAGE_KEY}."  # of the stored tensors that are not weights


class ModelBundle(NamedTuple):
    network: nn.Module
    grid: Grid
    usage: dict[str, Any]  # from `BaseTask.describe_usage`, with the counts of channels and cells
    arrays: Arrays


class _Origin(NamedTuple):
    """What saving a network needs to know of its task, and of the function `name` that built it with `options`."""

    grid: Grid
    usage: dict[str, Any]
    arrays: Arrays
    name: str
    options: Mapping[str, Any]

    @classmethod
    def from_task(cls, task: BaseTask, name: str, options: Mapping[str, Any]) -> "_Origin":
        usage, arrays = task.describe_usage()
        usage |= {"in_channels": task.in_channels, "out_channels": task.out_channels, "cells": len(task.grid)}
        return cls(task.grid, usage, arrays, name, options)


def save_bundle(path: Path, network: nn.Module, task: BaseTask, name: str, options: Mapping[str, Any]) -> None:
    """Save `network`, which `name` built with `options`. A built-in network also opens with its class's `load`."""
    _save_with_origin(network, _Origin.from_task(task, name, options), path)


def attach_task(networks: Sequence[nn.Module], task: BaseTask, name: str, options: Mapping[str, Any]) -> None:
    """Make `get_bundle` accept `networks`, and give each a method `save(path)` that does what `save_bundle` does."""
    origin = _Origin.from_task(task, name, options)
    for network in networks:
        setattr(network, _ORIGIN_ATTRIBUTE, origin)
        if isinstance(network, GridNetwork) or not hasattr(network, "save"):  # a user's own method stays
            network.save = partial(_save_with_origin, network, origin)  # type: ignore[assignment]


def get_bundle(network: nn.Module) -> ModelBundle:
    """Return `network` with the task that `attach_task` gave it."""
    origin = getattr(network, _ORIGIN_ATTRIBUTE, None)
    if origin is None:
        raise InputError(
            f"model must be the path of a saved network, or a network that compare_grids returned; got a "
            f"{type(network).__name__} that does not say what its inputs and outputs mean."
        )
    return ModelBundle(network, origin.grid, origin.usage, origin.arrays)


def _save_with_origin(network: nn.Module, origin: _Origin, path: Path | str) -> None:
    grid, usage, arrays, name, options = origin
    if isinstance(network, GridNetwork) and is_built_in_network(network):
        kind = network.kind
        settings = network.settings
    else:
        kind = _USER_NETWORK_KIND
        settings = {"network": name, "options": dict(options)}
        probe = create_probe(network, usage["in_channels"], len(grid))
        if probe is not None:
            arrays = arrays | {_PROBE_KEY: probe}
            settings["layers"] = list_layers(network)
    tensors = network.state_dict() | {_ARRAY_PREFIX + key: torch.tensor(values) for key, values in arrays.items()}
    save_tensors(Path(path), kind, tensors, {"grid": grid.settings(), **settings, USAGE_KEY: usage}, FORMAT_VERSION)


def load_weights(path: Path) -> dict[str, Tensor]:
    """Return the state dict of a saved network, without building it."""
    tensors, _ = load_tensors(path, read_header(path)["kind"], FORMAT_VERSION)
    return _split_tensors(tensors)[0]


def load_bundle(
    path: Path, network_factory: Callable[..., nn.Module] | None = None, accept_changed_code: bool = False
) -> ModelBundle:
    """Open a saved network. A user's own needs its `network_factory`: code is never run because a file names it.

    It is refused if that code now gives other outputs than when it was saved, unless `accept_changed_code`.
    """
    classes_by_kind = _import_built_in_classes()
    kind = read_header(path).get("kind")
    # For a file of any other kind, `load_tensors` raises an error that names what was expected.
    expected_kind = kind if kind in (*classes_by_kind, _USER_NETWORK_KIND) else "network on a grid"
    tensors, settings = load_tensors(path, expected_kind, FORMAT_VERSION)
    if USAGE_KEY not in settings:
        raise InputError(
            f"{path} does not say what its inputs and outputs mean. Use one from `dvc repro` or `compare_grids`."
        )
    grid = Grid.from_settings(settings["grid"])
    usage = settings[USAGE_KEY]
    weights, arrays = _split_tensors(tensors)
    if kind in classes_by_kind:
        return ModelBundle(classes_by_kind[kind].load(path), grid, usage, arrays)
    if network_factory is None:
        raise InputError(
            f"{path} holds the weights of your own network, which {settings['network']!r} built. If you trust that "
            "code, name it with --network, or in MLflow with model_config={'network': ...}."
        )
    network = network_factory(grid, usage["in_channels"], usage["out_channels"], **settings["options"])
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit that network: {str(error).splitlines()[1].strip()}") from error
    should_probe = _PROBE_KEY in arrays and not accept_changed_code
    if should_probe and not is_same_probe(arrays[_PROBE_KEY], compute_probe(network, usage["in_channels"], len(grid))):
        change = describe_layer_change(settings["layers"], list_layers(network))
        raise InputError(
            f"{path}: the network's code now gives other outputs than when it was trained: {change}. Restore the code "
            "or train again. To use it as it is, give --accept-changed-code; in Python or MLflow, accept_changed_code."
        )
    return ModelBundle(network.eval(), grid, usage, arrays)


def _import_built_in_classes() -> dict[str, type[GridNetwork]]:
    for name in BUILT_IN_COMPONENTS["network"]:
        importlib.import_module(str(resolve_import_path("network", name)[0]))
    subclasses = GridNetwork.__subclasses__()
    return {subclass.kind: subclass for subclass in subclasses if subclass.__module__.startswith("icoterra.")}


def _split_tensors(tensors: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], Arrays]:
    """Return the network's weights, and the task's arrays."""
    weights = {}
    arrays = {}
    for name, values in tensors.items():
        if name.startswith(_ARRAY_PREFIX):
            arrays[name.removeprefix(_ARRAY_PREFIX)] = values.numpy()
        else:
            weights[name] = values
    return weights, arrays
