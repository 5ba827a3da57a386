"""`dvc repro` on the demo, beside the previous release: in a new project, without changes, and after one change."""

import tempfile
from pathlib import Path

from projects import PREVIOUS_VERSION, create_previous_project, create_project, measure_command, update_params
from results import Metrics, format_table

_REPRO = ["dvc", "repro"]


def run_benchmark() -> tuple[Metrics, str]:
    with tempfile.TemporaryDirectory() as directory:
        project = Path(directory, "current")
        create_project(project)
        demo = measure_command(_REPRO, project)
        idle = measure_command(_REPRO, project)
        update_params(project, {"forest.seed": 1})
        forest = measure_command(_REPRO, project)
        previous_project = Path(directory, "previous")
        create_previous_project(previous_project)
        previous_demo = measure_command(_REPRO, previous_project)
        previous_idle = measure_command(_REPRO, previous_project)
    rows = [
        [title, *(f"{cost.seconds:.1f} s, {cost.gigabytes:.2f} GB" if cost else "" for cost in costs)]
        for title, *costs in (
            ("From nothing", demo, previous_demo),
            ("With nothing to do", idle, previous_idle),
            ("After a change to the forest", forest, None),
        )
    ]
    metrics = {
        "demo_seconds": demo.seconds,
        "demo_time_over_previous": demo.seconds / previous_demo.seconds,
        "repro_idle_seconds": idle.seconds,
        "repro_forest_seconds": forest.seconds,
    }
    text = f"""
Each release runs its own demo once, with the same experiments, grids and sizes. Memory is the peak of the sum over all processes.

{format_table(["`dvc repro`", "This release", PREVIOUS_VERSION], rows)}

From nothing, the demo takes {metrics["demo_time_over_previous"]:.2f} of the previous release's time.
"""
    return metrics, text
