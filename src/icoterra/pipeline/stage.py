"""Running a stage. Its inputs come from dvc.yaml, so DVC, checkpoints and MLflow detect the same changes."""

import hashlib
import json
import re
import shutil
from dataclasses import dataclass
from functools import cached_property, reduce
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from icoterra.errors import InputError
from icoterra.files import read_json, write_json
from icoterra.pipeline.data_hashes import get_project_root, hash_content
from icoterra.pipeline.disabled_stages import OFF, write_placeholder
from icoterra.pipeline.fingerprints import compute_fingerprint
from icoterra.pipeline.layout import DVC_FILE, FINGERPRINT_DIRECTORY
from icoterra.pipeline.params import Params, load_params
from icoterra.pipeline.yaml_io import read_yaml

_FINISHED_MARKER = "finished.json"


@dataclass(frozen=True)
class Stage:
    """One instance of a stage of dvc.yaml, with the inputs that it declares there."""

    name: str
    item: str  # of a `foreach` stage, or the grid of a `matrix` one; else empty
    experiment: str  # of a `matrix` stage, else empty
    settings: dict[str, Any]  # the declared parameters, by dotted name
    params: Params  # the same, typed. Reading one that is not declared raises AttributeError.
    deps: list[Path]
    output_path: Path  # the first declared output
    is_enabled: bool  # false if the settings switch it off

    @cached_property
    def key(self) -> str:
        """A hash of the stage's identity, declared parameters and dependencies."""
        identity = [self.name, self.item, self.experiment, self.settings]
        digest = hashlib.sha256(json.dumps(identity).encode())
        for dependency in self.deps:
            digest.update(hash_content(dependency).encode())
        return digest.hexdigest()[:20]

    @cached_property
    def checkpoint_directory(self) -> Path:
        """A directory that survives an interruption. It is not an output, since DVC deletes those before a rerun."""
        return get_project_root() / ".work" / f"{self.name}-{self.key}"


def load_stage(name: str, item: str = "", experiment: str = "") -> Stage:
    """Read the stage `name` from dvc.yaml and params.yaml. Raise `InputError` if its fingerprint is out of date."""
    params = load_params()
    definitions = read_yaml(DVC_FILE)["stages"]
    if name not in definitions:
        raise InputError(f"The stage must be one of those in {DVC_FILE} ({', '.join(definitions)}); got {name!r}.")
    definition = definitions[name].get("do", definitions[name])
    variables = params.model_dump(mode="json")
    variables["item"] = {"grid": item, "experiment": experiment} if experiment else item

    def get_variable(dotted_name: str) -> Any:
        return reduce(lambda section, key: section[key], dotted_name.split("."), variables)

    def expand_entries(field: str) -> list[str]:
        entries = list_entries(definition, field)
        return [re.sub(r"\$\{(.+?)\}", lambda match: get_variable(match[1]), entry) for entry in entries]

    keys = expand_entries("params")
    deps = [Path(entry) for entry in expand_entries("deps")]
    outputs = [*expand_entries("outs"), *expand_entries("metrics")]
    fingerprint_files = [file for file in deps if file.parent == FINGERPRINT_DIRECTORY]
    return Stage(
        name,
        item,
        experiment,
        settings={key: get_variable(key) for key in keys},
        params=cast(Params, _select_fields(params, [key.split(".") for key in keys])),
        deps=deps,
        output_path=Path(outputs[0]),
        is_enabled=all(_verify_fingerprint(file, params) != OFF for file in fingerprint_files),
    )


def list_entries(definition: dict[str, Any], field: str) -> list[str]:
    """Return the names under `field` of a stage's `definition` in dvc.yaml, without their options."""
    return [entry if isinstance(entry, str) else next(iter(entry)) for entry in definition.get(field, [])]


def _verify_fingerprint(file: Path, params: Params) -> Any:
    """Return the current fingerprint. Raise `InputError` if `file` is missing or differs from it.

    With a stale file, DVC would cache the result under the hash of code that did not produce it.
    """
    stage_name, _, subject = file.stem.partition("-")
    fingerprint = compute_fingerprint(stage_name, subject, params)
    if not file.exists() or read_json(file) != fingerprint:
        raise InputError(f"{file} does not match the current code and data. Run `dvc repro fingerprints` first.")
    return fingerprint


def _select_fields(model: Any, key_paths: list[list[str]]) -> Any:
    """Return a copy of the nested `model` that has only the fields at `key_paths`."""
    if [] in key_paths:
        return model
    fields = dict(model)
    selected = {
        name: _select_fields(fields[name], [path[1:] for path in key_paths if path[0] == name])
        for name, *_ in key_paths
    }
    return selected if isinstance(model, dict) else SimpleNamespace(**selected)


def run_stage(name: str, item: str = "", experiment: str = "") -> None:
    """Call `run` of the stage module `name`. `item` and `experiment` select an instance, as in `Stage`."""
    stage = load_stage(name, item, experiment)
    if not stage.is_enabled:
        write_placeholder(name, stage.output_path)
        return
    import_module(f"icoterra.pipeline.stages.{name}").run(stage)
    if "checkpoint_directory" in vars(stage):  # the cached property is there only if the stage has read it
        write_json(stage.checkpoint_directory / _FINISHED_MARKER, stage.name)


def remove_finished_checkpoints() -> None:
    """Delete the checkpoints of finished stages.

    Call this at the end of the pipeline: until DVC has cached a stage's outputs, its checkpoints are the only copy.
    """
    for marker in list(get_project_root().glob(f".work/*/{_FINISHED_MARKER}")):
        shutil.rmtree(marker.parent, ignore_errors=True)
