"""The paths under build/. No other module spells one; a result's class names the files inside its directory."""

from pathlib import Path
from typing import Literal

DataRole = Literal["images", "pretrained", "normals", "land_cover"]
ExperimentStage = Literal["train", "sweep", "forest"]
CheckSubject = Literal["images", "grids", "sweeps", "climate"]

PARAMS_FILE = Path("params.yaml")
DVC_FILE = Path("dvc.yaml")
BUILD_DIRECTORY = Path("build")
FINGERPRINT_DIRECTORY = BUILD_DIRECTORY / "fingerprints"
DISABLED_STAGES_FILE = FINGERPRINT_DIRECTORY / "disabled.json"
IMAGES_FILE = BUILD_DIRECTORY / "images/images.npz"
SPLIT_FILE = BUILD_DIRECTORY / "split.csv"
PRETRAINED_FILE = BUILD_DIRECTORY / "pretrained/model.safetensors"
NORMALS_FILE = BUILD_DIRECTORY / "normals/normals.nc"
LAND_COVER_FILE = BUILD_DIRECTORY / "land_cover/land_cover.nc"
CLASSIFIER_DIRECTORY = BUILD_DIRECTORY / "classifier"
COMPARISON_FILE = BUILD_DIRECTORY / "comparison.json"
METRICS_FILE = BUILD_DIRECTORY / "metrics.json"
SUMMARY_DIRECTORY = BUILD_DIRECTORY / "summary"
GRID_PLOT_FILE = SUMMARY_DIRECTORY / "grids.csv"
CLIMATE_PLOT_FILE = SUMMARY_DIRECTORY / "climate.csv"
REPORT_DIRECTORY = BUILD_DIRECTORY / "report"
REPORT_FILE = REPORT_DIRECTORY / "index.html"
FIGURE_DIRECTORY = REPORT_DIRECTORY / "figures"
TRACKED_FILE = BUILD_DIRECTORY / "tracked.json"
EXPERIMENT_DIRECTORIES = tuple(BUILD_DIRECTORY / name for name in ("experiments", "train", "sweep", "forest"))


def get_data_directory(role: DataRole) -> Path:
    return BUILD_DIRECTORY / role


def get_provenance_file(role: DataRole) -> Path:
    return get_data_directory(role) / "source.json"


def get_check_directory(subject: CheckSubject) -> Path:
    return BUILD_DIRECTORY / "checks" / subject


def get_grid_directory(grid_name: str) -> Path:
    return BUILD_DIRECTORY / "grid" / grid_name


def get_plan_directory(experiment: str) -> Path:
    return BUILD_DIRECTORY / "experiments" / experiment


def get_result_directory(stage: ExperimentStage, grid_name: str, experiment: str) -> Path:
    return BUILD_DIRECTORY / stage / f"{grid_name}-{experiment}"


def get_run_artifact_directory(grid_name: str, experiment: str) -> Path:
    """Return where the report keeps the figures that are logged to an experiment's MLflow run."""
    return REPORT_DIRECTORY / "runs" / f"{grid_name}-{experiment}"


def get_climate_directory(model: str) -> Path:
    return BUILD_DIRECTORY / "climate" / model


def get_types_file(network: str) -> Path:
    return BUILD_DIRECTORY / "types" / f"{network}.csv"


def get_globe_directory(grid_name: str) -> Path:
    return BUILD_DIRECTORY / "globe" / grid_name
