"""Logging of run records to MLflow. Logging is idempotent, and never deletes anything."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from icoterra.errors import InputError, print_warning
from icoterra.pipeline.data_hashes import get_project_root, hash_content, hash_json
from icoterra.pipeline.tracking import run_lookup
from icoterra.pipeline.tracking.models import log_model
from icoterra.pipeline.tracking.records import RunRecord, read_runs, write_runs
from icoterra.pipeline.tracking.run_lookup import INTERNAL_TAG_PREFIX, KEY_TAG, PROCESS_TAG, REVISION_TAG, SUFFIX_TAG
from icoterra.pipeline.tracking.store import (
    EXPERIMENT_NAME,
    SQLITE_PREFIX,
    get_or_create_experiment,
    get_tracking_uri,
    open_client,
)
from icoterra.pipeline.tracking.wheel import get_or_build_wheel

if TYPE_CHECKING:
    from mlflow import MlflowClient

_DIGEST_LENGTH = 12


class Tracker:
    """Logs the runs of the stage named `source`. An MLflow failure raises `InputError` only if `required`.

    Otherwise it is printed once and the stage continues, since its run records can be logged later.
    """

    def __init__(self, source: str, required: bool = False) -> None:
        self._source = source
        self._required = required
        self._has_failed = False
        # These collections are indexed by `RunRecord.key`.
        self._run_ids: dict[str, str] = {}
        self._name_suffixes: dict[str, str] = {}  # they distinguish runs that have the same name
        self._logged_epoch_counts: dict[str, int] = {}  # of runs in progress
        self._running_keys: set[str] = set()  # runs that this tracker has marked as running
        # Runs that have earlier results. Only the final results show whether they need a new MLflow run.
        self._deferred_keys: set[str] = set()
        self._search_results: dict[str, list[Any]] = {}  # by the prefix of the keys
        self._outdated_prefixes: set[str] = set()  # of runs that were written after their search
        with self._handle_errors():
            self._experiment  # noqa: B018 (connects now, so that a failure is reported before the stage's work)

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        status = "KILLED" if error_type is KeyboardInterrupt else "FAILED"
        for key in self._running_keys:
            with suppress(Exception):  # an MLflow failure must not mask the stage's exception
                self._client.set_terminated(self._run_ids[key], status)

    def update(self, run: RunRecord) -> None:
        """Log the epochs so far of `run`, which is in progress."""
        if self._has_failed or run.key in self._deferred_keys:
            return
        with self._handle_errors():
            is_opening = run.key not in self._logged_epoch_counts
            if is_opening:
                candidates = self._search_runs(run.key)
                if run.parent in self._deferred_keys or any(map(run_lookup.has_results, candidates)):
                    self._deferred_keys.add(run.key)
                    return
                self._open_run(run, *self._find_matching_run(run, candidates))
            self._log_batch(run, is_opening)

    def record(self, directory: Path, runs: list[RunRecord]) -> None:
        """Append a hash of the results to the revision of `runs`, write them to `directory`, and log them."""
        digest = hash_json([_hash_run(run) for run in runs])[:_DIGEST_LENGTH]
        runs = [replace(run, revision=f"{run.revision}.{digest}".lstrip(".")) for run in runs]
        write_runs(directory, runs)
        self._search_results.clear()  # they date from the start of the stage
        self.finish(runs)

    def finish(self, runs: list[RunRecord], source: str | None = None) -> None:
        """Log `runs` and mark them as finished. Parents must precede their children.

        `source` names the stage that wrote them, if that is not this tracker's.
        """
        for run in runs:
            if not self._has_failed:
                with self._handle_errors():
                    self._finish_run(run, source or self._source)
        while self._outdated_prefixes:
            self._search_results.pop(self._outdated_prefixes.pop(), None)

    def close_abandoned(self) -> None:
        """Mark as killed the runs that are still marked as running although their local process has exited."""
        with self._handle_errors():
            for mlflow_run in run_lookup.search_runs(self._client, self._experiment, "attributes.status = 'RUNNING'"):
                if run_lookup.is_abandoned(mlflow_run):
                    self._client.set_terminated(mlflow_run.info.run_id, "KILLED")

    @contextmanager
    def _handle_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # stores and artifact repositories are plugins, whose errors share no base class
            self._has_failed = True
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            advice = ". Install the driver for its store or artifact root." if isinstance(error, ImportError) else ""
            message = f"Cannot log to MLflow: {reason}{advice}"
            if self._required:
                raise InputError(f"{message}\nThe results are saved; the next `dvc repro` logs them.") from error
            print_warning(f"{message}\nContinuing without MLflow; the `track` stage will retry.")

    @cached_property
    def _client(self) -> "MlflowClient":
        return open_client()

    @cached_property
    def _experiment(self) -> str:
        """The ID of the MLflow experiment."""
        is_local = get_tracking_uri().startswith(SQLITE_PREFIX)
        artifact_uri = (get_project_root() / "mlruns").as_uri() if is_local else None
        experiment = get_or_create_experiment(self._client, EXPERIMENT_NAME, artifact_uri)
        if experiment.lifecycle_stage == "deleted":
            raise OSError(f"the experiment {EXPERIMENT_NAME!r} was deleted. Restore it, or purge it with `mlflow gc`.")
        return experiment.experiment_id

    @cached_property
    def _wheel(self) -> Path:
        return get_or_build_wheel()

    def _search_runs(self, key: str) -> list[Any]:
        """Return the MLflow runs with `key`. One query serves all keys with its prefix."""
        prefix = _get_key_prefix(key)
        if prefix not in self._search_results:
            condition = f"tags.`{KEY_TAG}` LIKE '{prefix}%'"
            self._search_results[prefix] = run_lookup.search_runs(self._client, self._experiment, condition)
        return [mlflow_run for mlflow_run in self._search_results[prefix] if mlflow_run.data.tags[KEY_TAG] == key]

    def _find_matching_run(self, run: RunRecord, candidates: list[Any]) -> tuple[Any, int]:
        """Return the MLflow run that `run` continues, or None, and the number of epochs logged to it."""
        for mlflow_run in run_lookup.select_compatible(candidates, run.revision):
            is_same_parent = mlflow_run.data.tags.get("mlflow.parentRunId") == self._run_ids.get(run.parent or "")
            if is_same_parent or run.parent not in self._run_ids:
                epoch_count = run_lookup.count_logged_epochs(self._client, mlflow_run.info.run_id, run)
                if epoch_count is not None:
                    return mlflow_run, epoch_count
        return None, 0

    def _register_run(self, key: str, mlflow_run: Any) -> None:
        self._run_ids[key] = mlflow_run.info.run_id
        self._name_suffixes[key] = mlflow_run.data.tags.get(SUFFIX_TAG, "")

    def _open_run(self, run: RunRecord, mlflow_run: Any, epoch_count: int) -> None:
        """Resume `mlflow_run`, or create one if it is None. A finished run stays finished."""
        mlflow_run = mlflow_run or self._create_run(run)
        self._register_run(run.key, mlflow_run)
        self._outdated_prefixes.add(_get_key_prefix(run.key))
        self._logged_epoch_counts[run.key] = epoch_count
        if mlflow_run.info.status != "FINISHED":
            self._running_keys.add(run.key)
        if mlflow_run.info.status not in ("FINISHED", "RUNNING"):
            self._client.update_run(mlflow_run.info.run_id, "RUNNING")

    def _create_run(self, run: RunRecord) -> Any:
        tags = {KEY_TAG: run.key, PROCESS_TAG: run_lookup.format_process_id()}
        if run.parent and run.parent not in self._run_ids:
            parents = run_lookup.select_compatible(self._search_runs(run.parent), run.revision)
            if parents:
                self._register_run(run.parent, parents[0])
        if run.parent in self._run_ids:
            tags |= {"mlflow.parentRunId": self._run_ids[run.parent], SUFFIX_TAG: self._name_suffixes[run.parent]}
        else:
            tags[SUFFIX_TAG] = run_lookup.build_name_suffix(self._client, self._experiment, run)
        return self._client.create_run(self._experiment, tags=tags, run_name=run.name + tags[SUFFIX_TAG])

    def _log_batch(self, run: RunRecord, is_opening: bool, revision: str = "") -> None:
        """Log the new metrics of `run` and any `revision`; and if this tracker has just opened it, the rest."""
        from mlflow.entities import Metric, Param, RunTag

        logged_count = self._logged_epoch_counts[run.key]
        # MLflow's pages show metrics in the order in which they were first logged.
        points = [(name, value, 0) for name, value in run.metrics.items() if value is not None]
        points += [
            (name, value, step)
            for step, epoch in enumerate(run.epochs[logged_count:], logged_count + 1)
            for name, value in epoch.items()
        ]
        if not logged_count:  # otherwise they were logged with the first epochs
            points += [(name, value, step) for name, curve in run.curves.items() for step, value in curve]
        names = run_lookup.sanitize_names(dict.fromkeys(name for name, _, _ in points))
        timestamp_ms = int(time.time() * 1000)
        params = run_lookup.flatten_params(run.params) if is_opening else {}
        tags = run.tags | {PROCESS_TAG: run_lookup.format_process_id()} if is_opening else {}
        if revision:
            tags[REVISION_TAG] = revision
        self._client.log_batch(
            self._run_ids[run.key],
            [Metric(names[name], value, timestamp_ms, step) for name, value, step in points],
            [Param(name, value) for name, value in params.items()],
            [RunTag(name, value) for name, value in tags.items()],
        )
        self._logged_epoch_counts[run.key] = max(logged_count, len(run.epochs))

    def _finish_run(self, run: RunRecord, source: str) -> None:
        digest_tag = f"{INTERNAL_TAG_PREFIX}.logged.{source}"  # set last, to show that the record is complete
        digest = _hash_run(run)[:_DIGEST_LENGTH]
        mlflow_run = None
        is_opening = run.key not in self._logged_epoch_counts
        if is_opening:
            candidates = self._search_runs(run.key)
            for mlflow_run in run_lookup.select_compatible(candidates, run.revision):
                if mlflow_run.data.tags.get(digest_tag) == digest and mlflow_run.info.status == "FINISHED":
                    self._register_run(run.key, mlflow_run)
                    return
            mlflow_run, epoch_count = self._find_matching_run(run, candidates)
            if mlflow_run is None and run.extends:
                base = next(record for record in read_runs(Path(run.extends)) if record.key == run.key)
                run = base.merge(run)
            self._open_run(run, mlflow_run, epoch_count)
        run_id = self._run_ids[run.key]
        is_later_revision = len(run.revision) > len(run_lookup.get_revision(mlflow_run) if mlflow_run else "")
        self._log_batch(run, is_opening, run.revision if is_later_revision else "")
        for artifact in run.artifacts:
            self._client.log_artifact(run_id, artifact)
        if run.model:
            log_model(self._client, self._experiment, run_id, run, self._wheel)
        self._client.set_tag(run_id, digest_tag, digest)
        if run.key in self._running_keys:
            self._client.set_terminated(run_id, end_time=mlflow_run and mlflow_run.info.end_time)
        del self._logged_epoch_counts[run.key]
        self._running_keys.discard(run.key)


def _get_key_prefix(key: str) -> str:
    """Return the part of `key` that a top-level run shares with its descendants."""
    return key.partition("-")[0]


def _hash_run(run: RunRecord) -> str:
    file_hashes = [hash_content(Path(file)) for file in [*run.artifacts, run.model] if file]
    return hash_json([asdict(run), file_hashes])
