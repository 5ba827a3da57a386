"""A wheel of the running icoterra, which logged models require, since no package index has it.

It is zipped from the installed files, so it needs neither a build backend, nor the sources, nor a network.
Of a source checkout it takes only the package: the root's params.yaml and data/ may be the user's own.
"""

import base64
import hashlib
import tomllib
import zipfile
from importlib.metadata import distribution
from pathlib import Path

from icoterra.files import list_files, write_atomically
from icoterra.pipeline.code_hashes import PACKAGE
from icoterra.pipeline.data_hashes import get_project_root, hash_json, hash_with_cache
from icoterra.pipeline.project import get_template_directory
from icoterra.version import __version__

_TAG = "py3-none-any"
_DIST_INFO = f"icoterra-{__version__}.dist-info"
_COMPRESSED_SUFFIXES = (".npz", ".parquet", ".safetensors")  # deflating these takes long, and saves little
_FILE_ATTRIBUTES = 0o100644 << 16  # a regular file that everyone can read


def get_or_build_wheel() -> Path:
    """Return the wheel in the project's `.work/wheels`. It is built once for each state of icoterra's files."""
    texts = {f"{_DIST_INFO}/{name}": text for name, text in _read_metadata_files().items()}
    digest = hash_json([hash_with_cache([PACKAGE]), texts])[:12]
    # MLflow reuses an environment whose requirements have the same text, so the name must differ with the code.
    build_tag = f"0{digest}"  # it must start with a digit
    wheel = get_project_root() / f".work/wheels/icoterra-{__version__}-{build_tag}-{_TAG}.whl"
    if not zipfile.is_zipfile(wheel):
        contents = {file.relative_to(PACKAGE.parent).as_posix(): file.read_bytes() for file in list_files(PACKAGE)}
        _write_wheel(wheel, contents | {name: text.encode() for name, text in texts.items()})
    return wheel


def _read_metadata_files() -> dict[str, str]:
    """Return the text of each file of the wheel's dist-info directory, except for RECORD."""
    root = get_template_directory()
    files = _read_installed_metadata() if root.is_relative_to(PACKAGE) else _read_checkout_metadata(root)
    return files | {"WHEEL": f"Wheel-Version: 1.0\nGenerator: icoterra\nRoot-Is-Purelib: true\nTag: {_TAG}\n"}


def _read_installed_metadata() -> dict[str, str]:
    installed = distribution("icoterra")
    return {name: installed.read_text(name) or "" for name in ("METADATA", "entry_points.txt", "licenses/LICENSE")}


def _read_checkout_metadata(root: Path) -> dict[str, str]:
    """The metadata of an editable installation dates from its installation, and may lack later dependencies."""
    project = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]
    headers = [
        "Metadata-Version: 2.1",
        "Name: icoterra",
        f"Version: {__version__}",
        f"Requires-Python: {project['requires-python']}",
        *(f"Requires-Dist: {requirement}" for requirement in project["dependencies"]),
    ]
    entry_points = ["[console_scripts]", *(f"{name} = {target}" for name, target in project["scripts"].items())]
    return {
        "METADATA": "\n".join([*headers, ""]),
        "entry_points.txt": "\n".join([*entry_points, ""]),
        "licenses/LICENSE": (root / "LICENSE").read_text("utf-8"),
    }


def _write_wheel(wheel: Path, contents: dict[str, bytes]) -> None:
    record_name = f"{_DIST_INFO}/RECORD"
    rows = [f"{name},sha256={_encode_digest(content)},{len(content)}\n" for name, content in contents.items()]
    record = "".join([*rows, f"{record_name},,\n"])
    with write_atomically(wheel) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        for name, content in (contents | {record_name: record.encode()}).items():
            entry = zipfile.ZipInfo(name)  # with a fixed date, so equal files give an equal wheel
            entry.external_attr = _FILE_ATTRIBUTES
            compression = zipfile.ZIP_STORED if name.endswith(_COMPRESSED_SUFFIXES) else zipfile.ZIP_DEFLATED
            archive.writestr(entry, content, compression)


def _encode_digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
