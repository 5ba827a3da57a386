"""Run the pipeline on real data in a scratch project, and record its results. An existing FOLDER is resumed.

python benchmarks/real_runs.py laptop|grids|pretrained|scratch|waves|five-folds|against-trees|types|globe FOLDER
"""

import sys
from contextlib import chdir
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from projects import LAND_COVER, NORMALS, UC_MERCED, create_project, get_data_directory, measure_command
from results import ROOT

from icoterra.grid import NAMES
from icoterra.pipeline.yaml_io import read_yaml


class RealRun(NamedTuple):
    preset: str
    overrides: dict[str, Any]  # of params.yaml
    stages: list[str]  # the targets of `dvc repro`; empty for all
    recorder_module: str  # it defines `record_<name>`


DATA_FILES = {"images": UC_MERCED, "normals": NORMALS, "land_cover": LAND_COVER}
_SIX_GRIDS = list(NAMES[:6])
_BFLOAT16: dict[str, Any] = {"train.precision": "bfloat16"}
_ALL_FOLDS: dict[str, Any] = {"climate.folds": [0, 1, 2, 3, 4]}
_DENSE_SETTINGS = read_yaml(ROOT / "params.yaml")["experiment_settings"]["waves"]
_LAPTOP = {"experiments": ["images", "rolled"], "forest.min_correlation": 0.4}
_GRIDS = {"projections": _SIX_GRIDS, "experiments": ["images"], "sweep.stride": 4}
_WAVES = {
    "projections": _SIX_GRIDS,
    "experiments": ["waves", "finer"],
    "climate.enabled": False,
    "experiment_settings.finer": _DENSE_SETTINGS | {"grid": {"level": 5}},
}
_ALL_MODELS = {"climate.models": ["koppen", "trees", "article", "tuned", "gru", "lstm", "ensemble"]}
_TREES_AND_ENSEMBLE = {"climate.models": ["trees", "ensemble"]}
_TYPES: dict[str, Any] = {"climate.models": ["ensemble"], "classifier.pet_epochs": 12}
_GLOBE = {"climate.models": ["ensemble"], "globe.grids": ["fuller", "isea", "gnomonic", "latlon", "none"]}
RUNS = {
    "laptop": RealRun("laptop", _LAPTOP, [], "image_results"),
    "grids": RealRun("laptop", _GRIDS | _BFLOAT16, ["sweep"], "image_results"),
    "pretrained": RealRun("pretrained", _BFLOAT16, ["sweep"], "image_results"),
    "scratch": RealRun("scratch", _BFLOAT16, ["sweep"], "image_results"),
    "waves": RealRun("demo", _WAVES, [], "dense_results"),
    "five-folds": RealRun("laptop", _ALL_MODELS | _ALL_FOLDS, ["climate"], "climate_results"),
    "against-trees": RealRun("laptop", _TREES_AND_ENSEMBLE | _ALL_FOLDS, ["climate"], "climate_results"),
    "types": RealRun("laptop", _TYPES | _ALL_FOLDS, ["types", "classifier"], "type_results"),
    # `summarize_climate`, which compares the globe models, also loads the classifier's result.
    "globe": RealRun("laptop", _GLOBE | _ALL_FOLDS, ["globe", "classifier"], "climate_results"),
}


def create_run_project(name: str, directory: Path) -> None:
    data_paths = {f"data.{role}": str(get_data_directory() / path) for role, path in DATA_FILES.items()}
    create_project(directory, RUNS[name].preset, data_paths | RUNS[name].overrides)


def record_run(name: str, directory: Path) -> None:
    recorder = getattr(import_module(RUNS[name].recorder_module), f"record_{name.replace('-', '_')}")
    with chdir(directory):
        recorder(f"python benchmarks/real_runs.py {name} FOLDER")


def main(name: str, directory: Path) -> None:
    if not directory.exists():
        create_run_project(name, directory)
    cost = measure_command(["dvc", "repro", *RUNS[name].stages], directory, quiet=False)
    with (directory / "costs.txt").open("a") as log:
        print(*cost, file=log)
    record_run(name, directory)


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in RUNS:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]).resolve())
