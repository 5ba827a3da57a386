"""Migrating a project from an earlier release to this one."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import CommentedMap, CommentedSeq

from icoterra.errors import InputError
from icoterra.files import write_atomically
from icoterra.pipeline.experiment_settings import ExperimentSettings
from icoterra.pipeline.layout import DVC_FILE, PARAMS_FILE, SUMMARY_DIRECTORY
from icoterra.pipeline.params import Params
from icoterra.pipeline.project import get_template_directory, read_template_files
from icoterra.pipeline.yaml_io import create_round_trip_yaml, read_yaml, validate_document

# Mappings whose keys the user adds and removes.
_USER_SECTIONS = ("experiment_settings", "climate_models", "options", "variables", "units", "tuning")
_END_OF_LINE = 2  # the index of that comment among those that ruamel.yaml keeps for a key


def upgrade_project() -> list[str]:
    """Upgrade the project in the working directory, and return messages that say what changed.

    Results, data records and MLflow's runs are not modified.
    """
    yaml = create_round_trip_yaml()
    params = read_yaml(PARAMS_FILE, yaml)
    pipeline = read_yaml(DVC_FILE, yaml)
    old_texts = {PARAMS_FILE: _format_yaml(params), DVC_FILE: _format_yaml(pipeline)}
    messages = [] if "experiments" in params else _migrate_format_1(params)
    added_keys = _add_missing_keys(params, read_yaml(get_template_directory() / PARAMS_FILE, yaml))
    messages += [f"{PARAMS_FILE}: added {key}" for key in added_keys]
    warnings = list(_iter_unread_key_warnings(validate_document(params, Params, PARAMS_FILE)))
    new_pipeline, kept_stages = _merge_user_stages(pipeline)
    if "fingerprints" not in pipeline.get("stages", {}):
        messages += [
            f"Kept your stage {name}. Check its paths: the results of train are now in GRID-images, not GRID."
            for name in kept_stages
        ]
    for path, text in {PARAMS_FILE: _format_yaml(params), DVC_FILE: _format_yaml(new_pipeline)}.items():
        if text != old_texts[path]:
            backup_path = _find_backup_path(path)
            _write_file(backup_path, path.read_bytes())
            _write_file(path, text.encode())
            messages.append(f"Rewrote {path}. The old one is {backup_path}.")
    for path, text in read_template_files().items():
        if not path.exists() and path.parts[0] != "data":
            _write_file(path, text.encode())
            messages.append(f"Added {path}.")
    if warnings:
        return [*messages, *warnings, f"Edit {PARAMS_FILE}, and then run `dvc repro`."]
    return [*messages, "Now run `dvc repro`."] if messages else ["This project is up to date."]


def _iter_unread_key_warnings(params: Params) -> Iterator[str]:
    for name in params.experiment_settings:
        settings = ExperimentSettings(params, name)
        try:
            unread_keys = settings.list_unread_keys()
        except Exception as error:  # it imports the user's task, and that must not prevent the upgrade
            yield f"{PARAMS_FILE}: experiment {name} could not be checked: {error}"
            continue
        if unread_keys:
            yield f"{PARAMS_FILE}: experiment {name} will be refused: {settings.format_unread_keys(unread_keys)}"


def _format_yaml(document: Any) -> str:
    buffer = io.StringIO()
    create_round_trip_yaml().dump(document, buffer)
    return buffer.getvalue()


def _write_file(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def _find_backup_path(path: Path) -> Path:
    backup_path = path.with_name(f"{path.name}.old")
    return _find_backup_path(backup_path) if backup_path.exists() else backup_path


def _to_flow_style(content: Any) -> Any:
    """Return `content` so that it is written on one line."""
    styled = CommentedMap(content) if isinstance(content, dict) else CommentedSeq(content)
    styled.fa.set_flow_style()
    return styled


def _migrate_format_1(params: Any) -> list[str]:
    """Edit the parameters of 0.1.0 in place, and return messages about the changes."""
    if "roll_experiment" not in params:
        raise InputError(f"{PARAMS_FILE} is not that of an icoterra project: it has no key experiments.")
    _replace_roll_experiment(params)
    messages = [f"{PARAMS_FILE}: roll_experiment became experiments: {list(params['experiments'])}"]
    for name, model in params["climate_models"].items():
        if model.get("schedule") == "one-cycle":
            model["schedule"] = "linear"
            messages.append(f"{PARAMS_FILE}: climate_models.{name}.schedule is now called linear")
    params["classifier"].insert(0, "noise_epochs", 15, "of further training on noisy normals, which steadies the types")
    if params["classifier"]["layer"] == "cover":
        messages.append("Your classifier groups land cover. For climate types, set classifier.layer: joint.")
    if params["forest"]["min_correlation"]:
        messages.append(
            "Your forest drops weakly correlated features. To keep them all, set forest.min_correlation: 0."
        )
    return messages


def _replace_roll_experiment(params: Any) -> None:
    names = ["images", "rolled"] if params["roll_experiment"] else ["images"]
    index = list(params).index("roll_experiment")
    template = read_yaml(get_template_directory() / PARAMS_FILE)["experiment_settings"]
    entries = CommentedMap({name: _to_flow_style(template[name]) for name in ("images", "rolled", "waves")})
    comments = params.ca.items.pop("roll_experiment", None)  # they include any comment on the lines below
    del params["roll_experiment"]
    params.insert(index, "experiment_settings", entries)
    params.insert(index + 1, "experiments", _to_flow_style(names))
    if not comments:
        return
    if comment := comments[_END_OF_LINE]:
        comment.value = comment.value.replace(
            "those to train a second time with a random roll, to see what causes the dip at the poles",
            "names from experiment_settings; each runs on every grid",
        )
    params.ca.items["experiments"] = comments


def _add_missing_keys(section: Any, template: Any, prefix: str = "") -> list[str]:
    """Give each new key the value and comment of `template`. It goes first, where it displaces no other comment."""
    added_keys: list[str] = []
    for key, value in template.items():
        if key not in section:
            section.insert(len(added_keys), key, value, _get_comment(template, key))
            added_keys.append(prefix + key)
    for key, value in template.items():
        if isinstance(value, dict) and isinstance(section[key], dict) and key not in _USER_SECTIONS:
            added_keys += _add_missing_keys(section[key], value, f"{prefix}{key}.")
    return added_keys


def _get_comment(section: Any, key: str) -> str | None:
    comments = section.ca.items.get(key)
    if not (comments and comments[_END_OF_LINE]):
        return None
    return comments[_END_OF_LINE].value.split("\n")[0].lstrip("# ") or None


def _merge_user_stages(pipeline: Any) -> tuple[Any, list[str]]:
    """Return this release's dvc.yaml with all that the user added to `pipeline`, and the names of the user's stages."""
    merged = read_yaml(get_template_directory() / DVC_FILE, create_round_trip_yaml())
    user_stages = {
        name: stage
        for name, stage in pipeline.get("stages", {}).items()
        if not str(stage.get("do", stage).get("cmd")).startswith("icoterra stage")
    }
    for name, stage in user_stages.items():
        if name in merged["stages"]:
            raise InputError(f"{DVC_FILE}: your stage {name} has the name of a built-in one. Rename it first.")
        merged["stages"][name] = stage
    merged["plots"] += [plot for plot in pipeline.get("plots", []) if SUMMARY_DIRECTORY.as_posix() not in str(plot)]
    merged.update({key: value for key, value in pipeline.items() if key not in (*merged, "vars")})
    variables = [entry for entry in pipeline.get("vars", []) if not isinstance(entry, dict) or set(entry) != {"code"}]
    if variables:
        merged["vars"] = variables
    return merged, list(user_stages)
