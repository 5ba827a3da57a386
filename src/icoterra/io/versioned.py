"""JSON files that state their format version."""

from pathlib import Path
from typing import Any

from icoterra.errors import InputError
from icoterra.files import read_json


def read_versioned_json(path: Path, max_version: int) -> dict[str, Any]:
    """Return the content of `path`. Raise `InputError` if it is missing, or its `format` is above `max_version`."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Run `dvc repro` to produce it.")
    content = read_json(path)
    if content["format"] > max_version:
        raise InputError(
            f"{path} has format {content['format']}, which a newer icoterra wrote; this one reads up to {max_version}. "
            "Upgrade to open it."
        )
    return content
