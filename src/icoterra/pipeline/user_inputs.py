"""The files and modules that user code accesses, from a cached dry run that is repeated when they may have changed."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any, NamedTuple

from icoterra.errors import InputError, print_warning
from icoterra.files import IGNORED_FILE_PATTERN, read_checksummed, read_json, write_checksummed, write_json
from icoterra.pipeline.code_hashes import list_imported_packages
from icoterra.pipeline.data_hashes import get_project_root, hash_json, hash_with_cache
from icoterra.pipeline.layout import BUILD_DIRECTORY

# Entries of the project's root that the pipeline modifies. A file in them is an input only if user code opens it.
_PIPELINE_ENTRIES = re.compile(rf"{BUILD_DIRECTORY.name}|mlruns|mlflow\.db.*|dvc\.lock|dvc_plots|\..*")
_FILE_SUFFIX = re.compile(r"\.[A-Za-z]\w{0,15}$")


class UserInputs(NamedTuple):
    sources: list[str]  # Python files, relative to the project if they are inside it
    files: list[str]  # other files that it reads
    outputs: list[str]  # files and directories that it writes
    modules: list[str]  # names that it imports dynamically
    distributions: list[str]  # installed packages that it imports


def find_user_inputs(request: dict[str, Any], code: Any, refresh: bool) -> UserInputs:
    """Return the modules and files that the user code described by `request` imports and opens.

    Args:
        request: The input of `dry_run`.
        code: The hashes of the code that is known without running it; the dry run is repeated if they change.
        refresh: Repeat the dry run also if a path that it accessed has changed. Only `fingerprints` sets this,
            so that the stages of one `dvc repro` agree on the list.
    """
    cache_key = hash_json([request, code, sys.executable, os.environ.get("PYTHONPATH")])
    cache_file = get_project_root() / ".work/inputs" / cache_key
    record = json.loads(read_checksummed(cache_file) or "null")
    is_valid = record and record["directory"] in (None, str(Path.cwd()))
    if is_valid and refresh:
        is_valid = not record["failed"] and record["state"] == _hash_state(record["watched"], record["listed"])
    if not is_valid:
        record = _record_inputs(request)
        write_checksummed(cache_file, json.dumps(record).encode())
    return UserInputs(**record["inputs"])


def iter_named_paths(options: Any) -> Iterator[Path]:
    """Yield the existing files and directories that nested `options` name, apart from the project itself."""
    if isinstance(options, dict | list):
        for value in options.values() if isinstance(options, dict) else options:
            yield from iter_named_paths(value)
    elif isinstance(options, str) and os.path.exists(path := Path(os.path.expanduser(options))):  # noqa: PTH110, PTH111
        # Unlike their pathlib equivalents, these os.path functions accept any string without raising.
        target = path.resolve()
        is_pipeline_directory = (
            path.is_dir() and target.parent == Path.cwd() and _PIPELINE_ENTRIES.fullmatch(target.name)
        )
        if not (Path.cwd().is_relative_to(target) or is_pipeline_directory):
            yield path


def _record_inputs(request: dict[str, Any]) -> dict[str, Any]:
    accesses, mtime_range = _execute_dry_run(request)
    if accesses["errors"]:
        print_warning(
            f"A dry run of {request['title']} failed, so files that it reads after that point are not tracked: "
            f"{accesses['errors'][0]}"
        )
    paths = {
        name: Path(name)
        for name in {*accesses["sources"], *accesses["read"]}
        if not IGNORED_FILE_PATTERN.fullmatch(Path(name).name)
    }
    existing_files = {name for name, path in paths.items() if os.path.isfile(path)}  # noqa: PTH113 (it never raises)
    # A compiled library's writes raise no audit event, but update the modification time.
    outputs = {
        *accesses["written"],
        *(name for name in existing_files if paths[name].stat().st_mtime_ns in mtime_range),
    }
    sources = sorted(name for name in existing_files - outputs if name.endswith(".py"))
    files = sorted(existing_files - outputs - set(sources) - _list_pipeline_files())
    packages = list_imported_packages(map(Path, sources)) | {name.partition(".")[0] for name in accesses["modules"]}
    distributions_by_package = packages_distributions()
    distributions = sorted(
        {name for package in packages - {"icoterra"} for name in distributions_by_package.get(package, [])}
    )
    missing_files = [name for name in paths if name not in existing_files | outputs and _FILE_SUFFIX.search(name)]
    # A copy of the project, such as `dvc exp run` makes, can reuse a record that does not depend on its location.
    root = str(Path.cwd())
    texts = [json.dumps(request), *(Path(name).read_text("utf-8", "replace") for name in sources)]
    is_portable = all(name.startswith(f"{root}{os.sep}") for name in (*sources, *files)) and root not in "".join(texts)
    watched_files = _to_relative([*sources, *files, *missing_files])
    listed_directories = _to_relative(set(accesses["listed"]) - outputs)
    inputs = UserInputs(
        _to_relative(sources), _to_relative(files), _to_relative(outputs), accesses["modules"], distributions
    )
    return {
        "inputs": inputs._asdict(),
        "directory": None if is_portable else root,
        "watched": watched_files,
        "listed": listed_directories,
        "state": _hash_state(watched_files, listed_directories),
        "failed": bool(accesses["errors"]),
    }


def _to_relative(names: Iterable[str]) -> list[str]:
    root = Path.cwd()
    return sorted(str(path.relative_to(root) if path.is_relative_to(root) else path) for path in map(Path, names))


def _execute_dry_run(request: dict[str, Any]) -> tuple[dict[str, Any], range]:
    """Return the result of `dry_run`, and the range of file modification times, in nanoseconds, that it spans."""
    work_directory = get_project_root() / ".work"
    work_directory.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=work_directory) as directory:
        request_path = Path(directory, "request.json")
        result_path = Path(directory, "result.json")
        write_json(request_path, request)
        command = [sys.executable, "-P", "-m", "icoterra.pipeline.dry_run", request_path, result_path]
        process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)  # type: ignore[arg-type]
        if not result_path.exists():
            reason = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise InputError(f"The code of {request['title']} exited with status {process.returncode}. {reason}")
        mtime_range = range(request_path.stat().st_mtime_ns + 1, result_path.stat().st_mtime_ns + 1)
        return read_json(result_path), mtime_range


def _list_pipeline_files() -> set[str]:
    return {str(Path(name).absolute()) for name in ("dvc.lock", "mlflow.db")}


def _hash_state(files: list[str], directories: list[str]) -> str:
    """Return a hash that changes when one of `files` or the entries of one of `directories` do."""
    listings = [_list_entries(Path(directory)) for directory in directories if Path(directory).is_dir()]
    existing_files = [Path(file) for file in files if os.path.isfile(file)]  # noqa: PTH113 (it never raises)
    return hash_json([list(map(str, existing_files)), hash_with_cache(existing_files), listings])


def _list_entries(directory: Path) -> list[str]:
    names = (entry.name for entry in directory.iterdir())
    return sorted(
        name for name in names if not (IGNORED_FILE_PATTERN.fullmatch(name) or _PIPELINE_ENTRIES.fullmatch(name))
    )
