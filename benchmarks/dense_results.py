"""Records the results of finished experiments with per-cell errors. The working directory must be the run's project."""

import shutil
from collections.abc import Mapping
from typing import Any

import pandas as pd
from results import ROOT, Metrics, format_interval, format_table, record_section

from icoterra.experiments.analysis.result import ForestResult
from icoterra.experiments.study import StudySummary
from icoterra.pipeline import layout

FAMILIES = ("cwm", "dis", "zsc", "angle")


def _format_forest_row(grid_name: str, held_out_scores: Mapping[str, Any]) -> list[str]:
    """`held_out_scores` are those of the forests that were fitted on all other grids."""
    summary = ForestResult.load(layout.get_result_directory("forest", grid_name, "waves")).analyses["paper"].summary
    weights = summary["weights"]
    controls = summary["controls"]["all controls"]
    return [
        grid_name,
        *(f"{weights[family]['value']:.2f}" if family in weights else "–" for family in FAMILIES),
        f"{summary['r2_blocked']:z.2f}",
        f"{controls['alone']['value']:z.2f}",
        format_interval(controls["added"], 1, "z.2f"),
        *(f"{held_out_scores[inputs]['r2']:z.2f}" for inputs in ("features", "seams")),
    ]


def _format_pooled_row(level: int, pooled: Mapping[str, Any]) -> list[str]:
    r2 = pd.DataFrame(
        {inputs: score["r2"] for inputs, score in scores.items()} for scores in pooled["held_out"].values()
    )
    is_predicted = r2["features"] > r2[["seams", "position"]].max(axis=1).clip(lower=0)
    weights = [format_interval(pooled["weights"][family], 1, ".2f") for family in FAMILIES]
    return [str(level), *weights, f"{is_predicted.sum()} of {len(r2)}", f"{r2['features'].median():z.2f}"]


def record_waves(command: str) -> None:
    study = StudySummary.load(layout.COMPARISON_FILE)
    (equal_cells,) = study.equal_cells
    equal_models = equal_cells["ranking"]["models"]
    coarse_models = study.experiments["waves"]["ranking"]["models"]
    fine_models = study.experiments["finer"]["ranking"]["models"]
    coarse_pooled = study.experiments["waves"]["across_grids"]
    fine_pooled = study.experiments["finer"]["across_grids"]
    assert coarse_pooled is not None and fine_pooled is not None
    grid_names = sorted(equal_models, key=lambda name: equal_models[name]["error"]["value"])
    cell_count = equal_models[grid_names[0]]["cells"]
    error_rows = [
        [
            name,
            f"{coarse_models[name]['cells']:,}",
            *(format_interval(models[name]["error"], 100, ".2f") for models in (fine_models, equal_models)),
        ]
        for name in grid_names
    ]
    forest_rows = [_format_forest_row(name, coarse_pooled["held_out"][name]) for name in grid_names]
    columns = ["R², blocks", "R², controls", "Added to the controls", "R², grid unseen", "The same from seams"]
    pooled_rows = [_format_pooled_row(4, coarse_pooled), _format_pooled_row(5, fine_pooled)]
    text = f"""
The `dense` network with plain kernels on `waves`, for 500 steps with three seeds, at levels 4 and 5. These are its errors in percent, at more cells than in
[the table of twelve](#twelve-grids-on-waves-and-shallow-water). The last column interpolates between the two levels.

{format_table(["Grid", "Cells at level 4", "Level 5", f"At {cell_count:,} cells"], error_rows)}

![Each cell's error at level 4](waves-errors.png)

[A forest](methods.md#the-forest) explains each cell's error at level 4 by [four metrics of its quality](methods.md#grids), whose weights come first. The controls see only seams and position.
For an unseen grid, the forest was fitted on the other five.

{format_table(["Grid", *FAMILIES, *columns], forest_rows)}

One forest on all six grids gives these weights; brackets are the extremes with one grid left out. A grid counts as predicted if the others' weights give its error map better than
its mean, its seams and its latitudes do. Unless most are, the weights cannot judge a new grid.

{format_table(["Level", *FAMILIES, "Unseen grids predicted", "Median R², grid unseen"], pooled_rows)}
"""
    metrics: Metrics = {}
    for prefix, models in (("waves_error", coarse_models), ("waves_equal_cells_error", equal_models)):
        metrics |= {f"{prefix}_{name.replace('-', '_')}": models[name]["error"]["value"] for name in grid_names}
    metrics |= {f"waves_weight_{family}": coarse_pooled["weights"][family]["value"] for family in FAMILIES}
    record_section("Grids: what explains the error of a cell", command, metrics, text)
    shutil.copyfile(layout.FIGURE_DIRECTORY / "error-maps-waves.png", ROOT / "docs/waves-errors.png")
