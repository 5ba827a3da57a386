"""The networks, tasks and climate models that settings can name: built-in ones by a word, a user's as `file.py:name`.

Each is imported only when it is named, so a change to one does not make the results of the others stale.
"""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from icoterra.errors import InputError

ComponentKind = Literal["network", "task", "climate model"]
BUILT_IN_COMPONENTS: dict[ComponentKind, dict[str, str]] = {
    "network": {
        "scnn": "icoterra.nn.networks.resnet:build",
        "lifted": "icoterra.nn.networks.lifted:build",
        "dense": "icoterra.nn.networks.dense:SphereDenseNet",
        "unet": "icoterra.nn.networks.unet:SphereUNet",
        "forecast": "icoterra.nn.networks.forecast:SphereForecastNet",
        "swin": "icoterra.nn.networks.swin:SphereSwin",
        "dense_swin": "icoterra.nn.networks.swin:SphereDenseSwin",
        "spectral": "icoterra.nn.networks.operator:SphereSpectralNet",
    },
    "task": {
        "images": "icoterra.experiments.tasks.images.task:ImageTask",
        "waves": "icoterra.experiments.tasks.waves:Waves",
        "fields": "icoterra.experiments.tasks.fields.task:FieldTask",
    },
    "climate model": {
        "koppen": "icoterra.climate.models.baselines:fit_koppen",
        "trees": "icoterra.climate.models.baselines:fit_trees",
    },
}


def is_user_defined(name: str) -> bool:
    return ".py:" in name


def resolve_import_path(kind: ComponentKind, name: str) -> tuple[Path | str, str]:
    """Return a user's file or a built-in module's name, and the attribute of it that `name` refers to."""
    if is_user_defined(name):
        file, _, attribute = name.rpartition(":")
        if not Path(file).is_file():
            raise InputError(f"{file} does not exist, and the {kind} {name} should be in it.")
        return Path(file), attribute
    if name not in BUILT_IN_COMPONENTS[kind]:
        choices = ", ".join(BUILT_IN_COMPONENTS[kind])
        raise InputError(f"There is no {kind} named {name!r}. Choose from {choices}, or give your own as file.py:name.")
    module_name, _, attribute = BUILT_IN_COMPONENTS[kind][name].rpartition(":")
    return module_name, attribute


def load_component(kind: ComponentKind, name: str) -> Callable[..., Any]:
    """This runs a user's file, so `name` must come from the user, never from a stored model."""
    location, attribute = resolve_import_path(kind, name)
    module = _import_file(location.resolve()) if isinstance(location, Path) else importlib.import_module(location)
    component = getattr(module, attribute, None)
    if not callable(component):
        raise InputError(f"{location} has no function or class named {attribute}.")
    return component


def _import_file(path: Path) -> ModuleType:
    """Import `path` under its stem, so that it can import the files beside it, and workers can import it."""
    source = path.read_bytes()
    origin = (path, source)
    loaded_module = sys.modules.get(path.stem)
    if loaded_module and getattr(loaded_module, "_icoterra_origin", None) == origin:
        return loaded_module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    if not hasattr(loaded_module, "_icoterra_origin"):
        importlib.invalidate_caches()
        spec = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
        if not (spec and spec.origin and Path(spec.origin).resolve() == path):
            raise InputError(f"Rename {path.name}: Python cannot import it by that name, or has another module of it.")
    module = sys.modules[path.stem] = ModuleType(path.stem)
    vars(module).update(__file__=str(path), _icoterra_origin=None)
    exec(compile(source, path, "exec"), vars(module))
    vars(module).update(_icoterra_origin=origin)
    return module


def get_option_parameters(function: Callable[..., Any], positional_count: int) -> dict[str, inspect.Parameter]:
    """Return the named parameters of `function` after the first `positional_count`, which icoterra passes itself."""
    parameters = list(inspect.signature(function, eval_str=True).parameters.values())[positional_count:]
    variadic_kinds = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return {parameter.name: parameter for parameter in parameters if parameter.kind not in variadic_kinds}


def check_options(function: Callable[..., Any], positional_count: int, options: Mapping[str, Any], title: str) -> None:
    """Validate `options` against the signature of `function`. An error starts with `title`."""
    from pydantic import ConfigDict, ValidationError, create_model

    parameters = get_option_parameters(function, positional_count)
    kinds = [parameter.kind for parameter in inspect.signature(function).parameters.values()]
    unknown = sorted(set(options) - set(parameters))
    if unknown and inspect.Parameter.VAR_KEYWORD not in kinds:
        raise InputError(f"{title} has no setting {unknown[0]}. It has {', '.join(parameters) or 'none'}.")
    fields: dict[str, Any] = {}
    for name, parameter in parameters.items():  # the prefix avoids pydantic's reserved names
        annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
        fields[f"field_{name}"] = (annotation, ... if parameter.default is parameter.empty else None)
    schema = create_model("Options", __config__=ConfigDict(arbitrary_types_allowed=True, strict=True), **fields)
    try:
        schema(**{f"field_{name}": value for name, value in options.items()})
    except ValidationError as error:
        details = error.errors()[0]
        name = str(details["loc"][0]).removeprefix("field_")
        given = "" if details["type"] == "missing" else f"; got {details['input']!r}"
        raise InputError(f"{title}, {name}: {details['msg']}{given}.") from error
