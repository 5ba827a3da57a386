"""Writing a saved network or classifier as an MLflow model directory, and logging that."""

import os
import platform
import re
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlparse
from urllib.request import url2pathname

from ruamel.yaml import YAML

from icoterra.pipeline import mlflow_model
from icoterra.pipeline.data_hashes import hash_content
from icoterra.pipeline.tracking.records import RunRecord

if TYPE_CHECKING:
    from mlflow import MlflowClient

_HASH_TAG = "icoterra.sha256"
_REQUIREMENTS_FILE = "requirements.txt"
_CONDA_FILE = "conda.yaml"
_PYTHON_ENV_FILE = "python_env.yaml"


def log_model(client: "MlflowClient", experiment_id: str, run_id: str, run: RunRecord, wheel: Path) -> None:
    """Log `run.model` under the run's name, with icoterra's `wheel`, unless `run_id` has it.

    An earlier model stays, since a registered version may point to it.
    """
    from mlflow.entities import LoggedModelOutput

    assert run.model
    file = Path(run.model)
    digest = hash_content(file)
    logged_models = client.search_logged_models([experiment_id], f"source_run_id = '{run_id}'")
    identical_models = [model for model in logged_models if model.tags.get(_HASH_TAG) == digest]
    if any(model.status == "READY" for model in identical_models):
        return
    name = re.sub(r"[^\w-]", "_", run.name)  # it is part of the model's URI
    model = next(iter(identical_models), None) or client.create_logged_model(
        experiment_id, name, run_id, {_HASH_TAG: digest}
    )
    location = urlparse(model.artifact_location)
    if location.scheme == "file" and not location.netloc:  # an upload would copy the wheel for each model
        save_model(file, Path(url2pathname(location.path)), wheel, run.lattice_shape)
    else:
        with tempfile.TemporaryDirectory() as directory:
            save_model(file, Path(directory), wheel, run.lattice_shape)
            client.log_model_artifacts(model.model_id, directory)
    client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
    client.finalize_logged_model(model.model_id, "READY")


def save_model(file: Path, directory: Path, wheel: Path, lattice_shape: list[int] | None = None) -> None:
    """Write the model in `file` to `directory` as an MLflow pyfunc model, which contains and requires `wheel`.

    `mlflow.pyfunc.save_model` would scan every installed package, and copy a project's `uv.lock`, which would then
    replace these requirements. `lattice_shape` is as in `RunRecord`.
    """
    import mlflow.pyfunc
    from mlflow.models import Model

    data_path = f"data/{file.name}"
    (directory / "data").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, directory / data_path)
    wheel_path = f"wheels/{wheel.name}"
    _link_or_copy(wheel, directory / wheel_path)
    _write_environments(directory, [f"mlflow=={mlflow.__version__}", wheel_path])
    signature, config = mlflow_model.describe_model(file, lattice_shape)
    model = Model(signature=signature, model_size_bytes=file.stat().st_size)
    mlflow.pyfunc.add_to_model(
        model,
        mlflow_model.__name__,
        data=data_path,
        conda_env=_CONDA_FILE,
        python_env=_PYTHON_ENV_FILE,
        model_config=config,
    )
    model.save(str(directory / "MLmodel"))


def _link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    target.unlink(missing_ok=True)  # left by an interrupted attempt
    try:
        os.link(source, target)
    except OSError:  # another file system, or one without hard links
        shutil.copyfile(source, target)


def _write_environments(directory: Path, requirements: list[str]) -> None:
    """Write the files from which pip, conda and virtualenv install `requirements`."""
    python_version = platform.python_version()
    (directory / _REQUIREMENTS_FILE).write_text("\n".join(requirements) + "\n", "utf-8")
    conda_dependencies = [f"python={python_version}", "pip", {"pip": requirements}]
    conda_environment = {"name": "mlflow-env", "channels": ["conda-forge"], "dependencies": conda_dependencies}
    python_environment = {
        "python": python_version,
        "build_dependencies": ["pip"],
        "dependencies": [f"-r {_REQUIREMENTS_FILE}"],
    }
    YAML().dump(conda_environment, directory / _CONDA_FILE)
    YAML().dump(python_environment, directory / _PYTHON_ENV_FILE)
