"""Matching of run records to existing MLflow runs, and naming of new runs."""

import os
import re
import socket
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import psutil

from icoterra.pipeline.tracking.records import CODE_SECTION, RunRecord

if TYPE_CHECKING:
    from mlflow import MlflowClient

INTERNAL_TAG_PREFIX = "mlflow.icoterra"  # MLflow's pages hide the tags that start with `mlflow.`
KEY_TAG = f"{INTERNAL_TAG_PREFIX}.key"
REVISION_TAG = f"{INTERNAL_TAG_PREFIX}.revision"
SUFFIX_TAG = f"{INTERNAL_TAG_PREFIX}.suffix"
PROCESS_TAG = f"{INTERNAL_TAG_PREFIX}.process"
TABLE_TAG = f"{INTERNAL_TAG_PREFIX}.table"  # a hash of the table that a grid's run wrote, and a forest's run read
_MAX_SEARCH_RESULTS = 50_000  # the most that MLflow allows
_MAX_NAMED_SETTINGS = 3  # in the name of a run
_MAX_NAME_LENGTH = 240  # MLflow allows 250


def format_process_id() -> str:
    """Return the value of `PROCESS_TAG` for this process: its host name and PID."""
    return f"{socket.gethostname()} {os.getpid()}"


def is_abandoned(mlflow_run: Any) -> bool:
    """Return whether `mlflow_run` is marked as running, although its process on this machine has exited."""
    host, _, pid = mlflow_run.data.tags.get(PROCESS_TAG, "").rpartition(" ")
    return mlflow_run.info.status == "RUNNING" and host == socket.gethostname() and not psutil.pid_exists(int(pid))


def _is_resumable(mlflow_run: Any) -> bool:
    """Return whether `mlflow_run` is unfinished, and no other process may be writing to it."""
    status = mlflow_run.info.status
    is_current_process = mlflow_run.data.tags.get(PROCESS_TAG) == format_process_id()
    return status in ("FAILED", "KILLED") or is_abandoned(mlflow_run) or (status == "RUNNING" and is_current_process)


def get_revision(mlflow_run: Any) -> str:
    """Return the `RunRecord.revision` logged to `mlflow_run`, or an empty string."""
    return mlflow_run.data.tags.get(REVISION_TAG, "")


def has_results(mlflow_run: Any) -> bool:
    """Return whether a stage has logged its final results to `mlflow_run`."""
    return mlflow_run.info.status == "FINISHED" or bool(get_revision(mlflow_run))


def search_runs(client: "MlflowClient", experiment_id: str, condition: str) -> list[Any]:
    """Return the active runs that meet the filter `condition`, newest first."""
    return list(client.search_runs([experiment_id], condition, max_results=_MAX_SEARCH_RESULTS))


def select_compatible(candidates: Iterable[Any], revision: str) -> list[Any]:
    """Return the `candidates` whose revision is a prefix or an extension of `revision`, longest common prefix first.

    A run that has no results and belongs to another live process is excluded.
    """
    compatible = [
        candidate
        for candidate in candidates
        if get_revision(candidate).startswith(revision) or revision.startswith(get_revision(candidate))
    ]
    available = [candidate for candidate in compatible if has_results(candidate) or _is_resumable(candidate)]
    return sorted(available, key=lambda candidate: -min(len(get_revision(candidate)), len(revision)))


def count_logged_epochs(client: "MlflowClient", run_id: str, run: RunRecord) -> int | None:
    """Return the number of epochs logged to `run_id`, or None if they differ from `run`'s, as on other hardware."""
    if not run.epochs:
        return 0
    name = next(iter(run.epochs[0]))
    history = client.get_metric_history(run_id, sanitize_names([name])[name])
    values = [value for _, value in sorted({point.step: point.value for point in history}.items())]
    is_same = all(value == epoch[name] for value, epoch in zip(values, run.epochs, strict=False))
    return len(values) if is_same else None


def build_name_suffix(client: "MlflowClient", experiment_id: str, run: RunRecord) -> str:
    """Return a suffix that makes the name of `run` unique, and lists how it differs from the first of that name."""
    first_runs = search_runs(client, experiment_id, f"attributes.run_name = '{run.name}'")
    if not first_runs:
        return ""
    later_runs = search_runs(client, experiment_id, f"attributes.run_name LIKE '{run.name} (%'")
    used_names = {other.info.run_name for other in later_runs}
    earlier_params = [other.data.params for other in reversed([*later_runs, *first_runs])]
    changes = _describe_input_changes(client, experiment_id, run) + _describe_changes(run, earlier_params)
    # Different data or libraries change the key. Different results from the same inputs change the revision.
    hash_choices = [[run.key[:6]], [run.key[:6], run.revision[-6:]]]
    if 0 < len(changes) <= _MAX_NAMED_SETTINGS:
        hash_choices.insert(0, [])
    suffixes = [f" ({', '.join([*changes[:_MAX_NAMED_SETTINGS], *hashes])})" for hashes in hash_choices]
    return next((suffix for suffix in suffixes if run.name + suffix not in used_names), suffixes[-1])


def _describe_input_changes(client: "MlflowClient", experiment_id: str, run: RunRecord) -> list[str]:
    """Return the changes in the name of the grid's run whose table `run` analyses, if it is a forest's."""
    if run.tags.get("kind") != "forest" or TABLE_TAG not in run.tags:
        return []
    condition = f"tags.`{TABLE_TAG}` = '{run.tags[TABLE_TAG]}' AND tags.kind = 'grid'"
    grid_runs = search_runs(client, experiment_id, condition)
    suffix = grid_runs[-1].data.tags[SUFFIX_TAG] if grid_runs else ""
    return [suffix.removeprefix(" (").removesuffix(")")] if suffix else []


def _describe_changes(run: RunRecord, earlier_params: list[dict[str, str]]) -> list[str]:
    """Describe the source files, then the settings, in which `run` differs from the first of `earlier_params`."""
    first_params = earlier_params[0]
    changes = []
    for file, digest in run.params.get(CODE_SECTION, {}).items():
        (name,) = flatten_params({CODE_SECTION: {file: digest}})
        if first_params.get(name) != digest:
            versions = dict.fromkeys([*(params[name] for params in earlier_params if name in params), digest])
            changes.append(f"{file} version {list(versions).index(digest) + 1}")
    settings = flatten_params({name: value for name, value in run.params.items() if name != CODE_SECTION})
    return changes + [f"{name}={value}" for name, value in settings.items() if first_params.get(name) != value]


def flatten_params(values: dict[str, Any]) -> dict[str, str]:
    """Return nested `values` as text, under dotted names that MLflow accepts."""

    def flatten(section: dict[str, Any], prefix: str) -> dict[str, str]:
        flat: dict[str, str] = {}
        for name, value in section.items():
            flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {f"{prefix}{name}": str(value)}
        return flat

    flat = flatten(values, "")
    return {safe_name: flat[name] for name, safe_name in sanitize_names(flat).items()}


def sanitize_names(names: Iterable[str]) -> dict[str, str]:
    """Map each name to a distinct one that MLflow accepts for a metric or a parameter: `T (K)` becomes `T_K`."""
    names = list(names)
    safe_names = {name: name for name in names if _sanitize_name(name) == name}
    for name in names:
        if name not in safe_names:
            base = _sanitize_name(name)
            numbered = (base if number == 1 else f"{base}_{number}" for number in range(1, len(names) + 2))
            safe_names[name] = next(candidate for candidate in numbered if candidate not in safe_names.values())
    return safe_names


def _sanitize_name(name: str) -> str:
    if re.fullmatch(r"[\w-][\w .-]*", name) and len(name) <= _MAX_NAME_LENGTH:
        return name
    return re.sub(r"[^\w.-]+", "_", name).strip("_.")[:_MAX_NAME_LENGTH] or "unnamed"
