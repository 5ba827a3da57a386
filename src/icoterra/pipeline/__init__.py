"""The DVC stages. Only this package knows about params.yaml, build/, MLflow, Optuna and Great Expectations."""

import os

# Set before those libraries are imported. DVC's own telemetry is turned off in .dvc/config.
os.environ.setdefault("GX_ANALYTICS_ENABLED", "false")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # the default waits for minutes
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
