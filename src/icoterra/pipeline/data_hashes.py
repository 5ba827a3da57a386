"""Content hashes of files and directories."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path

from icoterra.files import list_files, read_checksummed, write_checksummed


def get_project_root() -> Path:
    """Return the project's root directory, even while `dvc exp run` works in a temporary copy of it."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def get_settings_receipt_file() -> Path:
    """Return the file in which `fingerprints` records, in each run, the settings and code that it has checked."""
    return get_project_root() / ".work/checked"


def hash_content(path: Path) -> str:
    """Return the SHA-256 of a file, or of the relative paths and contents of the files in a directory."""
    if path.is_dir():
        return hash_json([(file.relative_to(path).as_posix(), hash_content(file)) for file in list_files(path)])
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_json(content: object) -> str:
    """Return the SHA-256 of `content` serialised as JSON. The order of keys matters."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def hash_with_cache(paths: Sequence[Path]) -> list[str]:
    """Return the `hash_content` of each of `paths`. As in DVC, data is reread only if file metadata changed."""
    if not paths:
        return []
    files = [file for path in paths for file in (list_files(path) if path.is_dir() else [path])]
    signature = [list(map(str, paths)), [(str(file.absolute()), _read_metadata(file)) for file in files]]
    cache_file = get_project_root() / ".work/hashes" / hash_json(signature)
    if (content := read_checksummed(cache_file)) is None:
        content = json.dumps([hash_content(path) for path in paths]).encode()
        write_checksummed(cache_file, content)
    return json.loads(content)


def _read_metadata(path: Path) -> list[int]:
    """Return the inode, size and timestamps of `path`, following symbolic links."""
    status = path.stat()
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
