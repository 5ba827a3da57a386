"""`icoterra weights`."""

from pathlib import Path
from typing import Any

import pandas as pd

from icoterra.errors import format_truncated_list, print_warning
from icoterra.experiments.analysis.table import normalize_column_name, read_feature_table
from icoterra.experiments.analysis.weights import ForestSettings
from icoterra.files import check_result_directory, replace_results, write_json
from icoterra.pipeline.forest_search import run_tuned_analysis
from icoterra.report import forest_items
from icoterra.report.items import apply_figure_style

_TRIAL_COUNT = 8  # of the search for the forest's hyperparameters
_SUMMARY_FILE = "weights.json"


def compute_feature_weights(
    table_path: Path, target: str, output_directory: Path, controls: list[str], min_correlation: float, seed: int
) -> None:
    """Fit a random forest to the column `target`, write its summary, tables and figures, and print the weights."""
    item_files = [f"{name}.{suffix}" for name in forest_items.NAMES for suffix in ("csv", "png", "pdf")]
    file_names = [_SUMMARY_FILE, *item_files]
    check_result_directory(output_directory, file_names, _SUMMARY_FILE, [table_path])
    target = normalize_column_name(target)
    controls = [normalize_column_name(name) for name in controls]
    table = read_feature_table(table_path, target, controls)
    _warn_about_dropped_data(table)
    incomplete_count = table.attrs["incomplete"]
    table.attrs.clear()
    settings = ForestSettings(min_correlation, seed=seed)
    analysis, _ = run_tuned_analysis(table, target, settings, _TRIAL_COUNT, controls)
    analyses = {table_path.stem: analysis}
    with replace_results(output_directory, file_names) as directory, apply_figure_style():
        write_json(directory / _SUMMARY_FILE, analysis.summary | {"incomplete_rows": incomplete_count})
        for item in forest_items.tabulate_skill(analyses):
            item.save(directory)
        for build_items in forest_items.list_item_factories(analyses):
            for item in build_items():
                item.save(directory)
    _print_weights(analysis.summary, min_correlation)


def _warn_about_dropped_data(table: pd.DataFrame) -> None:
    """Report the columns and rows that `read_feature_table` left out of `table`."""
    if skipped_columns := table.attrs["skipped"]:
        print_warning(f"These columns hold no numbers, and are left out: {', '.join(skipped_columns)}.")
    if incomplete_count := table.attrs["incomplete"]:
        missing_counts = format_truncated_list(f"{name} in {count:,}" for name, count in table.attrs["gaps"].items())
        print_warning(
            f"{incomplete_count:,} of {incomplete_count + len(table):,} rows are incomplete, and are left out: "
            f"they lack {missing_counts}."
        )


def _print_weights(summary: dict[str, Any], min_correlation: float) -> None:
    print(summary["verdict"])
    for family, weight in sorted(summary["weights"].items(), key=lambda item: -item[1]["value"]):
        print(f"  {weight['value']:.2f} ({weight['low']:.2f} to {weight['high']:.2f})  {family}")
    reason = f"its correlation is under {min_correlation:g}" if min_correlation else "it does not vary"
    for feature in summary["dropped"]:
        print(f"  dropped, as {reason}:  {feature}")
