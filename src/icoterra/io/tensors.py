"""Tensors and their settings in one safetensors file. Loading them as NumPy arrays does not import torch."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from safetensors import SafetensorError, safe_open

from icoterra.errors import InputError
from icoterra.files import write_atomically


def save_tensors(path: Path, kind: str, tensors: dict[str, Any], settings: dict[str, Any], version: int = 1) -> None:
    """Write torch `tensors` with JSON `settings` in the header. `version` is the format number for this `kind`."""
    from safetensors.torch import save

    header = json.dumps({"format": version, "kind": kind, "settings": settings})
    cpu_tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(cpu_tensors, {"icoterra": header}))


@contextmanager
def _open_safetensors(path: Path, framework: str) -> Iterator[Any]:
    try:
        with safe_open(path, framework) as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} cannot be read as safetensors: {error}") from error


def read_header(path: Path) -> dict[str, Any]:
    """Return the file's `format`, `kind` and `settings`, or an empty dict if icoterra did not save it."""
    with _open_safetensors(path, "np") as file:
        return json.loads((file.metadata() or {}).get("icoterra", "{}"))


def load_tensors(
    path: Path, kind: str, max_version: int = 1, framework: Literal["pt", "np"] = "pt"
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the tensors and the settings of a file of this `kind`, in any format up to `max_version`."""
    header = read_header(path)
    if header.get("kind") != kind:
        raise InputError(f"{path} is not an icoterra {kind}.")
    if header["format"] > max_version:
        raise InputError(f"{path} was saved in format {header['format']} by a newer icoterra. Upgrade to open it.")
    with _open_safetensors(path, framework) as file:
        return {name: file.get_tensor(name) for name in file.keys()}, header["settings"]  # noqa: SIM118 (not a dict)
