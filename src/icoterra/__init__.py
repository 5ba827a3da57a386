"""A reproducible workbench for deep learning on the globe."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from icoterra.version import __version__ as __version__

if TYPE_CHECKING:
    from icoterra.climate.analogues import analogues
    from icoterra.climate.areas import tabulate_areas
    from icoterra.climate.changes import change
    from icoterra.climate.classification import classify
    from icoterra.errors import InputError
    from icoterra.experiments.compare import compare_grids
    from icoterra.experiments.prediction import predict
    from icoterra.experiments.tasks.spec import Metric, TaskSpec
    from icoterra.experiments.tasks.supervised import Task
    from icoterra.fields.cells import between_grids, bin_points
    from icoterra.fields.regrid import to_grid, to_latlon
    from icoterra.grid import Grid, Orientation
    from icoterra.report.field_map import plot_map

__all__ = [
    "Grid",
    "InputError",
    "Metric",
    "Orientation",
    "Task",
    "TaskSpec",
    "analogues",
    "between_grids",
    "bin_points",
    "change",
    "classify",
    "compare_grids",
    "plot_map",
    "predict",
    "tabulate_areas",
    "to_grid",
    "to_latlon",
]

# Imported on first use, so that the command line starts without NumPy.
_MODULE_BY_NAME = {
    "Grid": "grid",
    "InputError": "errors",
    "Metric": "experiments.tasks.spec",
    "Orientation": "grid",
    "Task": "experiments.tasks.supervised",
    "TaskSpec": "experiments.tasks.spec",
    "analogues": "climate.analogues",
    "between_grids": "fields.cells",
    "bin_points": "fields.cells",
    "change": "climate.changes",
    "classify": "climate.classification",
    "compare_grids": "experiments.compare",
    "plot_map": "report.field_map",
    "predict": "experiments.prediction",
    "tabulate_areas": "climate.areas",
    "to_grid": "fields.regrid",
    "to_latlon": "fields.regrid",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'icoterra' has no attribute {name!r}")
    return getattr(import_module(f"icoterra.{_MODULE_BY_NAME[name]}"), name)
