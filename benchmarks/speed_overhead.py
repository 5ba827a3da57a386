"""What `dvc repro` adds to `compare_grids` for one small experiment, beside the previous release."""

import statistics
import sys
import tempfile
from pathlib import Path

from projects import PREVIOUS_VERSION, create_previous_project, create_project, measure_command, update_params
from results import Metrics, format_table

_LEVEL = 3
_TRAINING = {"seeds": 3, "steps": 50, "epochs": 5, "batch_size": 4, "learning_rate": 0.01}
_PARAMS = {
    "experiments": ["waves"],
    "climate.enabled": False,
    "experiment_settings.waves": {
        "task": "waves",
        "grid": {"level": _LEVEL},
        "train": {"network": "dense", **_TRAINING},
    },
}
_LIBRARY_CALL = f"import icoterra; icoterra.compare_grids('dense', 'waves', level={_LEVEL}, **{_TRAINING})"


def measure_seconds(project: Path) -> tuple[float, float, float]:
    """Return the time of the pipeline from nothing, of `compare_grids`, and of a disabled stage."""
    update_params(project, _PARAMS)
    pipeline = measure_command(["dvc", "repro"], project).seconds
    library = measure_command([sys.executable, "-c", _LIBRARY_CALL], project).seconds
    disabled = statistics.median(
        measure_command(["icoterra", "stage", "classifier"], project).seconds for _ in range(3)
    )
    return pipeline, library, disabled


def run_benchmark() -> tuple[Metrics, str]:
    seconds = {}
    with tempfile.TemporaryDirectory() as directory:
        for index, (title, create) in enumerate(
            [("This release", create_project), (PREVIOUS_VERSION, create_previous_project)]
        ):
            create(project := Path(directory, str(index)))
            seconds[title] = measure_seconds(project)
    overhead, previous_overhead = (pipeline - library for pipeline, library, _ in seconds.values())
    rows = [
        [title, f"{pipeline:.1f} s", f"{library:.1f} s", f"{pipeline - library:.1f} s", f"{disabled:.2f} s"]
        for title, (pipeline, library, disabled) in seconds.items()
    ]
    metrics = {
        "pipeline_overhead_seconds": overhead,
        "pipeline_overhead_over_previous": overhead / previous_overhead,
        "disabled_stage_seconds": seconds["This release"][2],
    }
    text = f"""
`dense` learns `waves` on three grids at level {_LEVEL}, with three seeds of {_TRAINING["steps"]} steps. The pipeline runs once from nothing, with the climate stages off. It also
measures the grids, fits the forests, draws the report and logs to MLflow, which `compare_grids` does not. The last column is the command of a stage that is switched off.

{format_table(["", "`dvc repro`", "`compare_grids`", "Difference", "A disabled stage"], rows)}

The difference is {metrics["pipeline_overhead_over_previous"]:.2f} of the previous release's. DVC's own work is part of it: it rewrites `dvc.lock` after every stage.
"""
    return metrics, text
