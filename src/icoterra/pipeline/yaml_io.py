"""YAML files, validated by typed models, with messages that name the file and the key."""

import difflib
import io
from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError

from icoterra.errors import InputError
from icoterra.sections import ConfigSection

Model = TypeVar("Model", bound=BaseModel)


def read_yaml(path: Path, yaml: YAML | None = None) -> dict[str, Any]:
    """Return the mapping in `path`, parsed as YAML 1.2 as DVC does, so that `1e-5` is a number."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Run this command in the project's directory.")
    try:
        content = yaml.load(path) if yaml else deepcopy(_parse_file(path, path.read_bytes()))
    except YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must contain a mapping of settings; got {type(content).__name__}.")
    return content


@lru_cache(8)
def _parse_file(path: Path, content: bytes) -> Any:
    """Parsing takes a tenth of a second, and every stage reads the same two files."""
    stream = io.BytesIO(content)
    stream.name = str(path)  # for error messages
    return YAML(typ="safe").load(stream)


def load_document(path: Path, model: type[Model]) -> Model:
    """Read `path` and validate it against `model`."""
    return validate_document(read_yaml(path), model, path)


def merge_mappings(base: Any, changes: Any) -> Any:
    """Return `base` updated recursively with `changes`. Any value but a dict replaces the one in `base`."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: merge_mappings(base.get(key), value) for key, value in changes.items()}


def create_round_trip_yaml() -> YAML:
    """Return a parser and emitter that preserve comments, quotes and key order."""
    yaml = YAML()
    yaml.width = 4096
    yaml.preserve_quotes = True
    yaml.indent(sequence=4, offset=2)
    yaml.representer.add_representer(
        type(None), lambda representer, _: representer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    return yaml


def validate_document(content: Any, model: type[Model], path: Path | str) -> Model:
    """Return `content` as a `model`. Raise `InputError` with one line for each invalid key, prefixed with `path`."""
    try:
        return model.model_validate(content)
    except ValidationError as validation_error:
        errors = validation_error.errors()
        lines = []
        for error in errors:
            dotted_key = ".".join(map(str, error["loc"]))
            lines.append(": ".join(filter(None, [str(path), dotted_key, _format_error(error, errors)])))
        raise InputError("\n".join(lines)) from validation_error


def _format_error(error: Mapping[str, Any], all_errors: Sequence[Mapping[str, Any]]) -> str:
    if error["type"] == "extra_forbidden":
        section = error["loc"][:-1]
        missing_keys = [
            str(other["loc"][-1]) for other in all_errors if other["type"] == "missing" and other["loc"][:-1] == section
        ]
        candidates = missing_keys or _list_keys(ConfigSection)
        matches = difflib.get_close_matches(str(error["loc"][-1]).lower(), candidates, n=1, cutoff=0.5)
        return f"unknown key; did you mean {matches[0]}?" if matches else "unknown key"
    if error["type"] == "missing":
        return "missing"
    message = error["msg"].removeprefix("Value error, ")
    return message if isinstance(error["input"], dict) else f"{message} (found {error['input']!r})"


def _list_keys(section: type[ConfigSection]) -> list[str]:
    """Return the field names of `section` and of all its subclasses."""
    return [*section.model_fields, *(key for subclass in section.__subclasses__() for key in _list_keys(subclass))]
