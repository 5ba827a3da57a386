"""The stages that the settings switch off. They need only the standard library, and so end within milliseconds.

DVC cannot skip a stage, and later stages depend on its output, so a disabled stage writes a placeholder.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from icoterra.files import read_json, write_json
from icoterra.pipeline.check_results import PASSED_MARKER
from icoterra.pipeline.data_hashes import hash_content
from icoterra.pipeline.layout import DISABLED_STAGES_FILE, DVC_FILE, PARAMS_FILE

OFF = "off"  # the fingerprint of a disabled stage


def record_disabled_stages(output_paths: Mapping[str, str]) -> None:
    """Store the first output of each disabled stage, by its name and as dvc.yaml spells it."""
    write_json(DISABLED_STAGES_FILE, {"settings": _hash_settings(), "outputs": dict(output_paths)})


def load_disabled_stages() -> dict[str, str] | None:
    """Return the argument of `record_disabled_stages`, or None if params.yaml or dvc.yaml has changed since."""
    if not all(file.is_file() for file in (DISABLED_STAGES_FILE, PARAMS_FILE, DVC_FILE)):
        return None
    record: dict[str, Any] = read_json(DISABLED_STAGES_FILE)
    return record["outputs"] if record["settings"] == _hash_settings() else None


def complete_if_disabled(name: str, item: str = "") -> bool:
    """If the stage `name` is recorded as disabled, write its placeholder and return True."""
    output_path = (load_disabled_stages() or {}).get(name)
    if output_path is not None:
        write_placeholder(name, Path(output_path.replace("${item}", item)))
    return output_path is not None


def write_placeholder(name: str, output_path: Path) -> None:
    if not output_path.suffix:  # a directory
        output_path /= PASSED_MARKER if name.startswith("check_") else OFF
    write_json(output_path, OFF)


def _hash_settings() -> list[str]:
    return [hash_content(PARAMS_FILE), hash_content(DVC_FILE)]
