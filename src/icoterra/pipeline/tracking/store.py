"""Opening the MLflow store. A local database is created atomically, and its paths are updated after a move."""

import logging
import os
import sqlite3
import tempfile
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from icoterra.pipeline.data_hashes import get_project_root

if TYPE_CHECKING:
    from mlflow import MlflowClient

EXPERIMENT_NAME = "icoterra"
SQLITE_PREFIX = "sqlite:///"
_TIMEOUT_SECONDS = 60
_ARTIFACT_COLUMNS = {
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["source", "storage_location"],
    "experiments": ["artifact_location"],
}


def get_tracking_uri() -> str:
    """Return MLFLOW_TRACKING_URI, or else the URI of the project's SQLite database."""
    return os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE_PREFIX}{(get_project_root() / 'mlflow.db').as_posix()}"


def update_artifact_paths() -> None:
    """Update the project's database after a move, without importing MLflow. `Tracker` reports database errors."""
    database = get_project_root() / "mlflow.db"
    with suppress(sqlite3.Error):
        if _is_initialized(database):
            _rewrite_artifact_uris(database, get_project_root() / "mlruns", EXPERIMENT_NAME)


def open_client() -> "MlflowClient":
    """Return a client of the store at `get_tracking_uri()`. A SQLite database is created if necessary."""
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    uri = get_tracking_uri()
    if uri.startswith(SQLITE_PREFIX):
        database = Path(uri.removeprefix(SQLITE_PREFIX).partition("?")[0])
        prepare_store(database, get_project_root() / "mlruns", EXPERIMENT_NAME)
    return MlflowClient(uri)


@cache
def preload_store() -> None:
    """Open a SQLite store in a process that will fork, and close its connections.

    MLflow verifies the schema and configures its queries once in each process, which the forks then inherit.
    """
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    uri = get_tracking_uri()
    if uri.startswith(SQLITE_PREFIX):
        with suppress(Exception):  # the stage's `Tracker` reports it
            try:
                client = open_client()
                client.get_experiment_by_name(EXPERIMENT_NAME)
                client.search_runs(["0"], "tags.kind LIKE 'grid%'")
            finally:
                SqlAlchemyStore._engine_map[uri].dispose()


def get_or_create_experiment(client: "MlflowClient", name: str, artifact_uri: str | None) -> Any:
    """Return the experiment `name`, creating it if necessary. Another process may create it concurrently."""
    from mlflow.exceptions import MlflowException

    if experiment := client.get_experiment_by_name(name):
        return experiment
    try:
        client.create_experiment(name, artifact_uri, {"mlflow.experimentKind": "custom_model_development"})
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    return client.get_experiment_by_name(name)


def prepare_store(database: Path, artifact_directory: Path, experiment_name: str) -> None:
    """Create `database` unless it is initialised. If the project has moved, point it at `artifact_directory`."""
    database.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(database.with_name(f"{database.name}.lock")):
        if not _is_initialized(database):
            _create_database(database)
        elif database.resolve().parent == artifact_directory.parent:  # a shared database holds other projects' runs too
            _rewrite_artifact_uris(database, artifact_directory, experiment_name)


def _is_initialized(database: Path) -> bool:
    """MLflow runs dozens of migrations and then inserts the first experiment. Until then the database has no data."""
    if not database.exists():
        return False
    with closing(sqlite3.connect(database, timeout=_TIMEOUT_SECONDS)) as connection:
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'experiments'").fetchone():
            return False
        return connection.execute("SELECT 1 FROM experiments").fetchone() is not None


def _create_database(database: Path) -> None:
    """Create `database` atomically, by renaming a temporary one."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with tempfile.TemporaryDirectory(prefix=f"{database.name}.", dir=database.parent) as directory:
        temporary_path = Path(directory, database.name)
        artifact_uri = (database.parent / "mlruns").resolve().as_uri()
        store = SqlAlchemyStore(f"{SQLITE_PREFIX}{temporary_path.as_posix()}", artifact_uri)
        store.engine.dispose()
        temporary_path.replace(database)


def _rewrite_artifact_uris(database: Path, artifact_directory: Path, experiment_name: str) -> None:
    """MLflow stores the absolute path of every artifact, and has no API to change it."""
    with closing(sqlite3.connect(database, timeout=_TIMEOUT_SECONDS)) as connection, connection:
        query = "SELECT artifact_location FROM experiments WHERE name = ?"
        row = connection.execute(query, [experiment_name]).fetchone()
        if row is None:
            return
        old_uri = row[0]
        new_uri = artifact_directory.as_uri()
        is_project_directory = old_uri.startswith("file:") and old_uri.endswith("/mlruns")
        if old_uri == new_uri or not is_project_directory:
            return
        for table, columns in _ARTIFACT_COLUMNS.items():
            for column in columns:
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                    {"old": old_uri, "new": new_uri},
                )
