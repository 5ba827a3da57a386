"""Hashes of modules and their transitive imports, and the versions of the libraries that they import."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from icoterra.pipeline.data_hashes import hash_content
from icoterra.pipeline.syntax_hashes import summarize_file

PACKAGE = Path(__file__).parents[1]
# These modules validate, move or log results. They are not hashed, and their imports are not followed.
_PLUMBING = {
    PACKAGE / f"{name}.py"
    for name in (
        "errors",
        "files",
        "registry",
        "io/hub",
        "pipeline/cluster",
        "pipeline/data_hashes",
        "pipeline/disabled_stages",
        "pipeline/download",
        "pipeline/epochs",
        "pipeline/executor",
        "pipeline/fingerprints",
        "pipeline/params",
        "progress",
        "pipeline/stage",
        "pipeline/workers",
        "pipeline/yaml_io",
        "pipeline/tracking/climate_records",
        "pipeline/tracking/experiment_records",
        "pipeline/tracking/records",
        "pipeline/tracking/run_lookup",
        "pipeline/tracking/store",
        "pipeline/tracking/tracker",
    )
}
# The distributions whose versions affect results, by import name.
_LIBRARIES = {"PIL": "pillow", "sklearn": "scikit-learn", "cf_units": "cf-units"} | {
    name: name
    for name in (
        "cftime",
        "contourpy",
        "matplotlib",
        "netCDF4",
        "numpy",
        "optuna",
        "pandas",
        "rasterio",
        "scipy",
        "shapely",
        "torch",
        "xarray",
        "zarr",
    )
}


def find_module_file(name: str, roots: Sequence[Path] = ()) -> Path | None:
    """Return the source file of the module `name` in icoterra or under one of `roots`, or None for other libraries."""
    package, *parts = name.split(".")
    stems = [PACKAGE.joinpath(*parts)] if package == "icoterra" else [root.joinpath(package, *parts) for root in roots]
    for stem in stems:
        for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
            if file.is_file():
                return file
    return None


def fingerprint_code(files: Iterable[Path], distributions: Iterable[str] = ()) -> dict[str, Any]:
    """Return the `code` hashes of `files` and their transitive imports, and the versions of their `libraries`.

    `distributions` names additional installed packages whose versions are included.
    """
    entry_files = {file.resolve() for file in files}
    user_directories = sorted({file.parent for file in entry_files if not file.is_relative_to(PACKAGE)})
    pending = list(entry_files)
    hashes: dict[Path, str] = {}
    while pending:
        file = pending.pop()
        is_excluded = file in _PLUMBING and file not in entry_files
        if file in hashes or is_excluded or not file.exists():
            continue
        hashes[file] = summarize_file(file).digest
        if not file.is_relative_to(PACKAGE):
            pending += map(Path.resolve, iter_imported_files(file, user_directories))
        elif file not in _PLUMBING:
            pending += _resolve_package_imports(file, hashes[file])
    libraries = {_LIBRARIES[name] for name in list_imported_packages(hashes) if name in _LIBRARIES}
    package_directories = {file.parent for file in hashes if file.is_relative_to(PACKAGE)}
    for directory in package_directories:
        for template in directory.glob("templates/*"):
            hashes[template] = hashlib.sha256(template.read_text("utf-8").encode()).hexdigest()[:16]
        for table in directory.glob("*.npz"):  # precomputed results of the modules beside it
            hashes[table] = hash_content(table)[:16]
    versions = {name: _get_public_version(name) for name in sorted({*libraries, *distributions})}
    return {"code": label_hashes(hashes), "libraries": versions}


@cache
def _resolve_package_imports(file: Path, digest: str) -> list[Path]:
    """Most stages share most modules. `digest` only invalidates the cache when `file` changes."""
    return [imported_file.resolve() for imported_file in iter_imported_files(file)]


def label_hashes(hashes: Mapping[Path, str]) -> dict[str, str]:
    """Key `hashes` by machine-independent labels. A path outside the project is labelled with its base name."""
    digests_by_label: dict[str, set[str]] = {}
    for path, digest in hashes.items():
        absolute = Path(os.path.normpath(path.absolute()))
        root = PACKAGE.parent if absolute.is_relative_to(PACKAGE) else Path.cwd()
        label = absolute.relative_to(root).as_posix() if absolute.is_relative_to(root) else f".../{absolute.name}"
        digests_by_label.setdefault(label, set()).add(digest)
    return {label: " ".join(sorted(digests)) for label, digests in sorted(digests_by_label.items())}


def list_imported_packages(files: Iterable[Path]) -> set[str]:
    """Return the top-level packages of the absolute imports in `files`, including imports inside functions."""
    imports = (entry for file in files for entry in summarize_file(file).imports)
    return {module.partition(".")[0] for level, module, _ in imports if not level}


@cache
def _get_public_version(distribution: str) -> str | None:
    """Return the version without a build suffix such as `+cpu`, which differs between machines."""
    try:
        return version(distribution).partition("+")[0]
    except PackageNotFoundError:
        return None


def iter_imported_files(file: Path, roots: Sequence[Path] = ()) -> Iterator[Path]:
    """Yield the source files that `file` imports directly. A user's absolute imports are searched under `roots`."""
    is_user_file = not file.is_relative_to(PACKAGE)
    absolute_roots = roots if is_user_file else []
    for level, module, name in summarize_file(file).imports:
        search_roots = [file.parents[level - 1]] if level else absolute_roots
        if (defining_file := _find_defining_file(module, name, search_roots)) is not None:
            yield defining_file
        if is_user_file:  # importing a user's module also runs the __init__.py of each parent package
            parts = module.split(".")
            for depth in range(1, len(parts) + 1):
                package_file = find_module_file(".".join(parts[:depth]), search_roots)
                if package_file and not package_file.is_relative_to(PACKAGE):
                    yield package_file


def _find_defining_file(module: str, name: str | None, roots: Sequence[Path]) -> Path | None:
    """Resolve `from module import name` to a file, following the re-exports of icoterra's packages."""
    if name and (submodule := find_module_file(f"{module}.{name}".lstrip("."), roots)):
        return submodule
    file = find_module_file(module or "__init__", roots)
    if file and name and file.name == "__init__.py" and file.is_relative_to(PACKAGE):
        origins = [origin for _, origin, imported_name in summarize_file(file).imports if imported_name == name]
        return _find_defining_file(origins[0], name, ()) if origins else file
    return file
