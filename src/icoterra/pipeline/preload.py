"""Imports a stage's modules before any fork, so that neither its workers nor later stages import them again."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec

from icoterra.errors import InputError
from icoterra.pipeline.data_hashes import get_settings_receipt_file
from icoterra.pipeline.disabled_stages import load_disabled_stages
from icoterra.pipeline.layout import DVC_FILE, PARAMS_FILE, TRACKED_FILE

STAGES_WITH_WORKERS = ("train", "sweep", "forest", "climate", "types", "classifier", "globe", "report")
_MODEL_MODULES = ("mlflow.pyfunc", "mlflow.models", "mlflow.utils.search_logged_model_utils")
# The first optimizer imports Dynamo, which imports tabulate at exit.
_TRAINING_MODULES = ("torch._dynamo", "tabulate", *_MODEL_MODULES)
_XARRAY_MODULES = ("dask.array", "distributed")  # xarray imports them with its first file
# Modules that a stage imports only while it runs, if their package is installed.
_LAZY_IMPORTS = {
    "normals": _XARRAY_MODULES,
    "land_cover": _XARRAY_MODULES,
    "check_climate": _XARRAY_MODULES,
    "train": _TRAINING_MODULES,
    "climate": (*_TRAINING_MODULES, *_XARRAY_MODULES),
    "globe": (*_TRAINING_MODULES, *_XARRAY_MODULES),
    "classifier": (*_TRAINING_MODULES, *_XARRAY_MODULES, "sklearn.cluster", "sklearn.linear_model"),
    "report": ("matplotlib.backends.backend_pdf", "fontTools.subset", "PIL.PngImagePlugin", *_XARRAY_MODULES),
    "track": _MODEL_MODULES,
}
_TRACKED_STAGES = ("train", "sweep", "forest", "climate", "globe", "classifier", "track")
_SLOWEST_TO_IMPORT = ("check_grids", "train", "forest", "classifier", "report")  # in the order in which they run
_NVML_VARIABLE = "PYTORCH_NVML_BASED_CUDA_CHECK"


def preload_stage(name: str) -> None:
    """Import the module of the stage `name`, and those that it imports later. An unknown `name` imports none."""
    for module in _list_modules(name):
        _import_without_cuda(module)
    with suppress(InputError):  # the stage reports it
        for file in (PARAMS_FILE, DVC_FILE):
            import_module("icoterra.pipeline.yaml_io").read_yaml(file)  # it caches the result by the file's content
    if name in _TRACKED_STAGES:
        import_module("icoterra.pipeline.tracking.store").preload_store()


def preload_upcoming_stages() -> Iterator[None]:
    """In a project's first run every enabled stage will run, so import their modules. Yield before each module."""
    if TRACKED_FILE.exists():
        return
    for name in _SLOWEST_TO_IMPORT:
        for module in _list_modules(name):
            if module not in sys.modules and name not in (load_disabled_stages() or {}):
                yield
                _import_without_cuda(module)


def _list_modules(name: str) -> list[str]:
    modules = ["icoterra.pipeline.stage", "joblib"]
    stage_module = f"icoterra.pipeline.stages.{name}"
    if name.isidentifier() and find_spec(stage_module):
        modules += [module for module in _LAZY_IMPORTS.get(name, ()) if find_spec(module.partition(".")[0])]
        modules.append(stage_module)
    if name == "fingerprints" and _has_new_settings():  # it will check them against the networks
        modules.append("icoterra.experiments.runner")
    return modules


def _has_new_settings() -> bool:
    with suppress(FileNotFoundError):
        return PARAMS_FILE.stat().st_mtime_ns > get_settings_receipt_file().stat().st_mtime_ns
    return True


def _import_without_cuda(module: str) -> None:
    """A library that looks for a GPU at import would initialise CUDA, which then fails in a fork."""
    is_preset = _NVML_VARIABLE in os.environ
    os.environ.setdefault(_NVML_VARIABLE, "1")
    import_module(module)
    if not is_preset:
        del os.environ[_NVML_VARIABLE]
