"""Named sets of values for params.yaml. Each preset lists only how it differs from the one that it is `based_on`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import CommentedSeq

from icoterra.errors import InputError
from icoterra.files import write_atomically
from icoterra.pipeline.layout import PARAMS_FILE
from icoterra.pipeline.yaml_io import create_round_trip_yaml, merge_mappings, read_yaml

PRESETS_FILE = Path(__file__).with_name("presets.yaml")


def apply_preset(name: str, path: Path = PARAMS_FILE) -> list[str]:
    """Write the values of the preset `name` to `path`, preserving comments. Return one line for each change."""
    presets = read_yaml(PRESETS_FILE)
    if name not in presets:
        raise InputError(f"The preset must be one of {', '.join(presets)}; got {name!r}.")
    yaml = create_round_trip_yaml()
    document = read_yaml(path, yaml)
    changes = list(_assign_values(document, _resolve_preset(presets, name)))
    if changes:
        with write_atomically(path) as temporary_path:
            yaml.dump(document, temporary_path)
    return changes


def _resolve_preset(presets: dict[str, Any], name: str) -> dict[str, Any]:
    values = dict(presets[name])
    base_name = values.pop("based_on", None)
    return values if base_name is None else merge_mappings(_resolve_preset(presets, base_name), values)


def _assign_values(section: dict[str, Any], values: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Assign the nested `values` to `section` in place, and yield a description of each change."""
    for key, value in values.items():
        old_value = section.get(key)
        if isinstance(value, dict) and isinstance(old_value, dict):
            yield from _assign_values(old_value, value, f"{prefix}{key}.")
        elif old_value != value:
            yield f"{prefix}{key}: {old_value} -> {value}"
            if isinstance(value, list) and isinstance(old_value, CommentedSeq):  # in place, which keeps its comment
                old_value.clear()
                old_value.extend(value)
                old_value.fa.set_flow_style()
            else:
                section[key] = value
