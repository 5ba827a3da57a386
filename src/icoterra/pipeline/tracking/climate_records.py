"""Climate results as run records. Earlier records are read only for the identity of their MLflow runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from icoterra.climate.study import ClimateSummary, CoverResult, get_fit_name, get_model_file
from icoterra.pipeline.layout import get_globe_directory
from icoterra.pipeline.stage import Stage
from icoterra.pipeline.tracking.records import CODE_SECTION, RunRecord, read_runs
from icoterra.pipeline.tracking.user_code import attach_user_code


def create_cover_record(stage: Stage, params: dict[str, Any], components: Sequence[str] = ()) -> RunRecord:
    """Return the record of a `climate` or `globe` stage, with the code of any of `components` that is the user's."""
    run = RunRecord(stage.key, f"{stage.name}-{stage.item}", params=params, tags={"kind": stage.name})
    return attach_user_code(run, stage, components)


def create_fit_record(
    parent: RunRecord, fold: int | None, params: dict[str, Any], initial_thresholds: Mapping[str, float]
) -> RunRecord:
    """Return the child of `parent` for one fit. Its `initial_thresholds` are epoch 0 of their curves."""
    code_params = {name: value for name, value in parent.params.items() if name == CODE_SECTION}
    child = parent.create_child(get_fit_name(fold), f"{parent.tags['kind']} fit", params | code_params | {"fold": fold})
    return replace(child, curves={name: [(0, value)] for name, value in initial_thresholds.items()})


def build_cover_records(
    parent: RunRecord,
    children: Sequence[RunRecord],
    result: CoverResult,
    directory: Path,
    lattice_shape: list[int] | None = None,
) -> list[RunRecord]:
    """Return `parent` and its `children`, one for each fit, with `result`. Any networks are saved in `directory`."""
    records = [replace(parent, metrics=dict(result.metrics))]
    for child, fit in zip(children, result.fits, strict=True):
        record = replace(child, metrics=dict(fit.metrics), epochs=fit.history)
        if (model_file := get_model_file(directory, fit.fold)).exists():
            record = replace(record, model=model_file.as_posix(), lattice_shape=lattice_shape)
        records.append(record)
    return records


def build_loss_ratio_records(summary: ClimateSummary) -> list[RunRecord]:
    """Return what the comparison with the pointwise models adds to each run of the stage `globe`."""
    key = "loss_over_best_pointwise"
    return [
        read_runs(get_globe_directory(grid_name))[0].create_update(metrics={key: metrics[key]})
        for grid_name, metrics in summary.globe_metrics.items()
    ]
