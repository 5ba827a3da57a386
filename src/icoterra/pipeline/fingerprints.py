"""The dependencies of a stage that dvc.yaml cannot name: code, library versions, and data that DVC does not see."""

from pathlib import Path
from typing import Any

from icoterra.climate.models.settings import FitFunctionSettings
from icoterra.errors import InputError
from icoterra.files import expand_pattern
from icoterra.pipeline.code_hashes import PACKAGE, find_module_file, fingerprint_code, label_hashes
from icoterra.pipeline.data_hashes import hash_with_cache
from icoterra.pipeline.disabled_stages import OFF
from icoterra.pipeline.params import Params, resolve_experiment_params
from icoterra.pipeline.task_specs import find_source_file, load_task_spec
from icoterra.pipeline.user_inputs import UserInputs, find_user_inputs, iter_named_paths
from icoterra.registry import ComponentKind, is_user_defined, resolve_import_path

_IMAGE_STAGES = ("images", "pretrained", "split", "check_images")
_GRID_STAGES = ("grid", "check_grids", "check_sweeps")
_CLIMATE_STAGES = ("normals", "land_cover", "check_climate", "climate", "types", "classifier", "globe")
_GEOGRAPHY_STAGES = ("classifier", "report")  # they read the terrain, land mask or borders in the package
_EXPERIMENT_STAGES = ("prepare", "train", "sweep")
# `prepare` merges an experiment's settings with these. Later stages rerun only if its files then differ.
_SETTINGS_MODULES = ("registry", "pipeline/yaml_io", "pipeline/params")
_NETWORK_KEYS = {"options", "width", "blocks", "unfold"}  # of the section `train`


def list_subjects(stage: str, params: Params) -> list[str]:
    """Return the experiments or models that each have a fingerprint in `stage`; `[""]` if it has only one."""
    if stage in _EXPERIMENT_STAGES:
        return params.experiments
    return params.climate.models if stage == "climate" else [""]


def compute_fingerprint(stage: str, subject: str, params: Params, refresh: bool = False) -> Any:
    """Return the fingerprint of `stage` for `subject`. It holds no absolute path, and is equal on every machine.

    With `refresh`, the list of files that the user's code reads is brought up to date first. `prepare` does
    that for all three stages of an experiment.
    """
    if not _is_enabled(stage, params):
        return OFF
    components = _list_components(stage, subject, params)
    sources = [find_source_file(kind, name) for kind, name in components]
    data_paths, option_paths = _list_declared_data(stage, subject, params)
    distributions = []
    if any(is_user_defined(name) for _, name in components):
        request = _build_dry_run_request(stage, subject, params)
        inputs = find_user_inputs(request, fingerprint_code(sources), refresh and stage not in ("train", "sweep"))
        sources += [*map(Path, inputs.sources), *filter(None, map(find_module_file, inputs.modules))]
        distributions = inputs.distributions
        option_paths = _merge_recorded_paths(data_paths, option_paths, inputs)
    sources.append(PACKAGE / f"pipeline/stages/{stage}.py")
    if stage == "prepare":
        sources += [PACKAGE / f"{name}.py" for name in _SETTINGS_MODULES]
    paths = [*data_paths, *option_paths]
    return fingerprint_code(sources, distributions) | {
        "names": [resolve_import_path(kind, name)[1] for kind, name in components],
        "data": label_hashes(dict(zip(paths, hash_with_cache(paths), strict=True))),
    }


def _is_enabled(stage: str, params: Params) -> bool:
    if stage in _IMAGE_STAGES:
        tasks = (params.experiment_settings[name].task for name in params.experiments)
        return any(load_task_spec(task).uses_project_images for task in tasks)
    if stage in _GRID_STAGES:
        return bool(params.experiments)
    return params.climate.enabled or stage not in _CLIMATE_STAGES


def _list_components(stage: str, subject: str, params: Params) -> list[tuple[ComponentKind, str]]:
    if stage in _EXPERIMENT_STAGES:
        experiment = resolve_experiment_params(params, subject)
        return [("task", experiment.task), ("network", experiment.train.network)]
    if stage == "climate" and isinstance(model := params.climate_models[subject], FitFunctionSettings):
        return [("climate model", model.kind)]
    return []


def _list_declared_data(stage: str, subject: str, params: Params) -> tuple[list[Path], list[Path]]:
    """Return the paths that the settings give as data, and those that an option happens to name."""
    if stage in _EXPERIMENT_STAGES:
        experiment = resolve_experiment_params(params, subject)
        data_paths = _expand_data(experiment.data)
        if missing := [path for path in data_paths if not path.exists()]:
            raise InputError(f"{missing[0]}, the data of the experiment {subject}, does not exist.")
        if not is_user_defined(experiment.task):  # to a user's task, that option need not be a pattern
            data_paths += [path for path in _expand_data(experiment.options.get("data")) if path.exists()]
        return data_paths, list(iter_named_paths([experiment.options, experiment.train.options]))
    if stage == "climate":
        return [], list(iter_named_paths(params.climate_models[subject].model_extra))
    if stage in _GEOGRAPHY_STAGES:
        return sorted(PACKAGE.glob("climate/shipped/*.npz")), []
    location = params.data.model_dump().get(stage)
    if location and Path(location).is_dir():  # DVC skips the symbolic links in a directory
        return [Path(location)], []
    return [], []


def _expand_data(data: str | list[str] | None) -> list[Path]:
    patterns = data if isinstance(data, list) else [data]
    return [path for pattern in patterns if isinstance(pattern, str) for path in expand_pattern(pattern)]


def _merge_recorded_paths(data_paths: list[Path], option_paths: list[Path], inputs: UserInputs) -> list[Path]:
    """Return `option_paths` without those that the user's code writes to, and with the other files that it reads."""
    output_paths = [Path(name).absolute() for name in inputs.outputs]
    paths = [
        path for path in option_paths if not any(output.is_relative_to(path.absolute()) for output in output_paths)
    ]
    declared = {path.absolute() for path in (*data_paths, *paths)}
    read_files = (Path(name).absolute() for name in inputs.files)
    return paths + [file for file in read_files if file.exists() and declared.isdisjoint([file, *file.parents])]


def _build_dry_run_request(stage: str, subject: str, params: Params) -> dict[str, Any]:
    """It holds only the settings that can change what the user's code opens, since a change repeats the dry run."""
    if stage == "climate":
        model = params.climate_models[subject]
        return {"title": f"the climate model {subject}", "kind": model.kind, "options": model.model_extra or {}}
    experiment = resolve_experiment_params(params, subject)
    return {
        "title": f"the experiment {subject}",
        "task": experiment.task,
        "task_options": experiment.options | ({"data": experiment.data} if experiment.data else {}),
        "network": experiment.train.network,
        "train": experiment.train.model_dump(mode="json", include=_NETWORK_KEYS),
        "grids": sorted(params.projections),
        "level": experiment.grid.level,
        "orientation": experiment.grid.orientation.model_dump(),
    }
