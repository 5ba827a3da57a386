"""Run records: the content of a stage's MLflow runs, stored among its outputs.

DVC may skip a stage or restore it from a cache. MLflow can always be filled in from these records.
"""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from icoterra.files import write_json
from icoterra.io.versioned import read_versioned_json

FORMAT_VERSION = 3
CODE_SECTION = "code"  # of a run's params; it has a hash of each of the user's source files, by path
_RECORD_FILE = "runs.json"


@dataclass
class RunRecord:
    """One stage's part of a run. Later stages add to the run by using its key."""

    key: str
    name: str
    parent: str | None = None  # the key of the parent run
    params: dict[str, Any] = field(default_factory=dict)  # may be nested
    tags: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float | None] = field(default_factory=dict)
    epochs: list[dict[str, float]] = field(default_factory=list)
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)  # metrics as steps and values
    artifacts: list[str] = field(default_factory=list)  # files and directories, relative to the project's root
    model: str | None = None  # the relative path of a file that is logged as an MLflow model
    lattice_shape: list[int] | None = None  # the (lat, lon) size of the normals, if `model` reads a whole lattice
    # The result hashes of the stages that wrote this run, joined by dots. Different results get a new MLflow run.
    revision: str = ""
    extends: str | None = None  # the directory of the record with this run's earlier part, if this one adds results

    def create_child(self, name: str, kind: str, params: dict[str, Any]) -> "RunRecord":
        """Return a child run whose key and name end in `name`, tagged with `kind`."""
        return RunRecord(f"{self.key}-{name}", f"{self.name}-{name}", self.key, params, {"kind": kind})

    def create_update(self, **fields: Any) -> "RunRecord":
        """Return a record that adds `fields` to this run."""
        return RunRecord(self.key, self.name, self.parent, revision=self.revision, **fields)

    def merge(self, later: "RunRecord") -> "RunRecord":
        """Return this run with what a `later` stage adds to it."""
        mappings = {
            name: getattr(self, name) | getattr(later, name) for name in ("params", "tags", "metrics", "curves")
        }
        return replace(self, artifacts=self.artifacts + later.artifacts, revision=later.revision, **mappings)


def write_runs(directory: Path, runs: list[RunRecord]) -> None:
    """Write `runs` to the record file in `directory`. Parents must precede their children."""
    write_json(directory / _RECORD_FILE, {"format": FORMAT_VERSION, "runs": [asdict(run) for run in runs]})


def read_runs(directory: Path) -> list[RunRecord]:
    """Return the runs in the record file in `directory`."""
    content = read_versioned_json(directory / _RECORD_FILE, FORMAT_VERSION)
    return [RunRecord(**run) for run in content["runs"]]
