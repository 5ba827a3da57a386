"""Atomic file writes, validation of output paths, and directory listings."""

import errno
import glob
import json
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from icoterra.errors import InputError, OutputError, print_warning

# Names of the files and directories that operating systems and tools create beside a user's data.
IGNORED_FILE_PATTERN = re.compile(
    r"(?i)\.DS_Store|\._.*|__MACOSX|Thumbs\.db|desktop\.ini|__pycache__|\.ipynb_checkpoints|\.git"
)
_MIN_FREE_BYTES = 2**20  # a disk with less counts as full
_CHECKSUM_BYTES = 4


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path in the directory of `path`, which replaces `path` only if the block succeeds."""
    check_writable(path.parent, path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.stem[:50]}.{os.getpid()}.part{path.suffix}")
    try:
        temporary_path.unlink(missing_ok=True)  # left by a killed process with the same PID
        yield temporary_path
        temporary_path.replace(path)
    except (OSError, RuntimeError) as error:
        # The NetCDF library reports a full disk as "HDF error" or "Permission denied".
        is_out_of_space = getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT)
        if is_out_of_space or shutil.disk_usage(path.parent).free < _MIN_FREE_BYTES:
            raise OutputError(f"Cannot write {path}: the disk is full. Free some space, and run it again.") from error
        if isinstance(error, OSError) and (temporary_path.name in str(error) or error.errno == errno.EFBIG):
            raise OutputError(f"Cannot write {path}: {error.strerror or 'the file cannot be created'}.") from error
        if isinstance(error, RuntimeError) and str(error).startswith("NetCDF:"):  # readers raise InputError instead
            raise OutputError(f"Cannot write {path}: {error}. Check the limits on disk space and file size.") from error
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def replace_results(directory: Path, names: Collection[str]) -> Iterator[Path]:
    """Yield a temporary directory, whose files move into `directory` only if the block succeeds.

    `names` are all the files that a run may write. Those that this run does not write are then removed.
    """
    check_writable(directory, directory)
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", suffix=".part", dir=directory) as temporary_directory:
        try:
            yield Path(temporary_directory)
        except OutputError as error:
            raise OutputError(str(error).replace(temporary_directory, str(directory))) from error
        written_names = {file.name for file in Path(temporary_directory).iterdir()}
        for name in written_names:
            Path(temporary_directory, name).replace(directory / name)
        for name in set(names) - written_names:
            (directory / name).unlink(missing_ok=True)


def check_result_directory(directory: Path, names: Collection[str], marker: str, inputs: Sequence[Path]) -> None:
    """Raise `InputError` if a file in `names` is one of `inputs`, or exists without an earlier run's `marker` file."""
    check_outputs(inputs, {directory / name: [Path(name).suffix] for name in names})
    existing_names = [name for name in names if (directory / name).exists()]
    if existing_names and marker not in existing_names:
        raise InputError(
            f"{directory} contains files that the results would replace, such as {existing_names[0]}. "
            "Choose another directory."
        )


def expand_pattern(pattern: str | os.PathLike[str]) -> list[Path]:
    """Return the sorted matches of a glob `pattern`, which needs at least one. Any other path is returned as it is."""
    path = Path(pattern).expanduser()
    if path.exists() or not glob.has_magic(str(path)):
        return [path]
    matches = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207 (Path.glob rejects absolute patterns)
    if not matches:
        raise InputError(f"No file matches the pattern {pattern}.")
    return [Path(match) for match in matches]


def list_files(directory: Path) -> list[Path]:
    """Return the sorted files under `directory`, following symbolic links and skipping `IGNORED_FILE_PATTERN`."""
    files = []
    for parent, subdirectories, names in os.walk(directory, followlinks=True):
        subdirectories[:] = [name for name in subdirectories if not IGNORED_FILE_PATTERN.fullmatch(name)]
        files += [Path(parent, name) for name in names if not IGNORED_FILE_PATTERN.fullmatch(name)]
    return sorted(files)


def check_writable(directory: Path, output_path: Path) -> None:
    """Raise `OutputError` for `output_path` unless `directory`, or its nearest existing ancestor, accepts a file."""
    ancestor = next(path for path in [directory, *directory.absolute().parents] if path.exists())
    try:
        tempfile.TemporaryFile(dir=ancestor).close()
    except OSError as error:
        raise OutputError(f"Cannot write {output_path}: {error.strerror} ({ancestor}).") from error


def check_outputs(inputs: Sequence[Path], outputs: Mapping[Path | None, Sequence[str]]) -> None:
    """Validate `outputs`, which maps each path to its accepted suffixes, before any computation.

    A path must have one of its suffixes, be none of `inputs`, and be writable. The key None is skipped.
    """
    for path, suffixes in outputs.items():
        if path is None:
            continue
        if path.suffix.lower() not in suffixes:
            raise InputError(f"{path}: the name must end in {' or '.join(suffixes)}.")
        if path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
            raise InputError(f"{path} is the input, which the result would replace. Choose another name.")
        if path.is_dir():
            raise OutputError(f"Cannot write {path}: it is a directory.")
        check_writable(path.parent, path)


def write_json(path: Path, content: Any) -> None:
    """Write `content` atomically as UTF-8 JSON. NaN and infinity raise `ValueError`."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n", "utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_checksummed(path: Path, content: bytes) -> None:
    """Write an intermediate result, such as a checkpoint, atomically and with a CRC-32 prefix."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(zlib.crc32(content).to_bytes(_CHECKSUM_BYTES))
        file.write(content)


def read_checksummed(path: Path) -> bytes | None:
    """Return what `write_checksummed` stored, or None if `path` is absent or corrupt. A corrupt file is deleted."""
    if not path.exists():
        return None
    with path.open("rb") as file:
        checksum = file.read(_CHECKSUM_BYTES)
        content = file.read()
    if checksum == zlib.crc32(content).to_bytes(_CHECKSUM_BYTES):
        return content
    print_warning(f"{path} is damaged, so its content is computed again.")
    path.unlink()
    return None
