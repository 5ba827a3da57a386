"""Validate the per-cell results of each experiment on each grid."""

import great_expectations.expectations as gxe
import pandas as pd

from icoterra.errors import format_list
from icoterra.experiments.naming import qualify_name
from icoterra.experiments.results import EvaluationResult
from icoterra.pipeline.check_results import CheckResult, write_check_results
from icoterra.pipeline.expectations import VALUE_COLUMN, Rule, require_range, validate_rules
from icoterra.pipeline.layout import get_result_directory
from icoterra.pipeline.stage import Stage


def check_sweep(name: str, sweep: pd.DataFrame) -> CheckResult:
    """Validate `sweep`, which has one row for each evaluated cell. `name` identifies it in messages."""
    rules = [
        Rule("No cell may be listed twice", sweep["cell"], gxe.ExpectColumnValuesToBeUnique(column=VALUE_COLUMN)),
        require_range(
            "Where a cell has data, its error must be finite and not negative", sweep["error"], 0, allow_missing=True
        ),
    ]
    if columns := [name for name in ("accuracy", "probability") if name in sweep]:
        sentence = f"Each cell's {format_list(columns)} must lie between 0 and 1"
        rules.append(require_range(sentence, sweep[columns], 0, 1))
    title = f"the test results of {name}"
    return validate_rules(title, len(sweep), rules, lambda row: f"cell {sweep['cell'].iloc[row]}")


def run(stage: Stage) -> None:
    sweeps = {
        qualify_name(grid, experiment): EvaluationResult.load_table(get_result_directory("sweep", grid, experiment))
        for experiment in stage.params.experiments
        for grid in stage.params.projections
    }
    write_check_results(stage.output_path, [check_sweep(name, sweep) for name, sweep in sweeps.items() if len(sweep)])
