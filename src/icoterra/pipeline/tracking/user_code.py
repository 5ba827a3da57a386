"""The user's source files in a run record: as hashes among its params, and as text among its artifacts."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from icoterra.files import read_json, write_atomically
from icoterra.pipeline.code_hashes import PACKAGE, iter_imported_files
from icoterra.pipeline.layout import FINGERPRINT_DIRECTORY
from icoterra.pipeline.stage import Stage
from icoterra.pipeline.tracking.records import CODE_SECTION, RunRecord
from icoterra.registry import is_user_defined

_EXTERNAL_PREFIX = ".../"  # of a fingerprint's label for a file outside the project
_DIGEST_LENGTH = 8


def attach_user_code(run: RunRecord, stage: Stage, components: Iterable[str]) -> RunRecord:
    """Copy the user's modules in the fingerprint of `stage` to its output, and return `run` with them.

    `components` are the names of its task, network or climate model. No model's loader reads these copies.
    """
    entry_files = [Path(name.rpartition(":")[0]).resolve() for name in components if is_user_defined(name)]
    if not entry_files:
        return run
    fingerprint = read_json(next(file for file in stage.deps if file.parent == FINGERPRINT_DIRECTORY))
    external_files = {
        f"{_EXTERNAL_PREFIX}{file.name}": file
        for file in _list_user_modules(entry_files)
        if not file.is_relative_to(Path.cwd())
    }
    directory = stage.output_path / "source"
    digests = {}
    for label, digest in fingerprint["code"].items():
        if label.startswith(f"{PACKAGE.name}/"):
            continue
        name = label.removeprefix(_EXTERNAL_PREFIX)
        digests[name] = digest[:_DIGEST_LENGTH]
        file = external_files.get(label, Path(label))
        if file.is_file():  # a module outside the project that is imported dynamically has only its hash
            with write_atomically(directory / name) as temporary_path:
                shutil.copyfile(file, temporary_path)
    return replace(run, params=run.params | {CODE_SECTION: digests}, artifacts=[*run.artifacts, directory.as_posix()])


def _list_user_modules(entry_files: list[Path]) -> list[Path]:
    """Return `entry_files`, and the user's files that they import directly or indirectly."""
    roots = sorted({file.parent for file in entry_files})
    files = list(entry_files)
    for file in files:  # the list grows during the loop
        imported_files = {imported.resolve() for imported in iter_imported_files(file, roots)}
        files += sorted(imported for imported in imported_files - set(files) if not imported.is_relative_to(PACKAGE))
    return files
