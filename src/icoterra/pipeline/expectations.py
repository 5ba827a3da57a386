"""Validation with Great Expectations. Each rule is a plain sentence, and all failures are reported in one error."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import great_expectations as gx
import numpy as np
import pandas as pd
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.expectations.expectation import Expectation

from icoterra.errors import InputError
from icoterra.pipeline.check_results import CheckResult

UNLIMITED = 1e15  # an upper bound that excludes only infinity
VALUE_COLUMN = "value"
_MAX_EXAMPLES = 3


class Rule(NamedTuple):
    """An `expectation` of the column `VALUE_COLUMN`, which holds all `values`.

    Great Expectations takes about 20 ms for each expectation, so columns with a common range share one rule.
    """

    sentence: str  # for the report and for errors
    values: pd.Series | pd.DataFrame
    expectation: Expectation
    allow_missing: bool = True


def require_range(
    sentence: str,
    values: pd.Series | pd.DataFrame,
    low: float,
    high: float = UNLIMITED,
    *,
    open_below: bool = False,
    allow_missing: bool = False,
    min_fraction: float = 1,
) -> Rule:
    """Require `min_fraction` of `values` to lie in [`low`, `high`], or above `low` if `open_below`."""
    expectation = gx.expectations.ExpectColumnValuesToBeBetween(
        column=VALUE_COLUMN, min_value=low, max_value=high, strict_min=open_below, mostly=min_fraction
    )
    return Rule(sentence, values, expectation, allow_missing)


def require_total(sentence: str, values: pd.Series, low: float, high: float = UNLIMITED) -> Rule:
    """Require the sum of `values` to lie in [`low`, `high`]."""
    expectation = gx.expectations.ExpectColumnSumToBeBetween(column=VALUE_COLUMN, min_value=low, max_value=high)
    return Rule(sentence, values, expectation)


def validate_rules(title: str, row_count: int, rules: Sequence[Rule], describe: Callable[[int], str]) -> CheckResult:
    """Return a summary if all `rules` hold, else raise `InputError`. `describe` labels a row index."""
    failures = [_format_failure(rule, describe) for rule in rules if not _validate_rule(rule, "BOOLEAN_ONLY").success]
    if failures:
        raise InputError("\n".join([f"The check of {title} failed:", *failures]))
    return {"title": title, "rows": row_count, "expectations": [rule.sentence for rule in rules]}


@cache
def _get_batch_definition() -> Any:
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("tables").add_dataframe_asset("table")
    return asset.add_batch_definition_whole_dataframe("all")


def _validate_rule(rule: Rule, result_format: str) -> Any:
    values = rule.values.to_numpy(float).ravel()  # float32 would be compared in a Python loop
    if not rule.allow_missing:  # a range expectation skips NaN, and rejects infinity
        values = np.where(np.isnan(values), np.inf, values)
    batch = _get_batch_definition().get_batch({"dataframe": pd.DataFrame({VALUE_COLUMN: values})})
    return batch.validate(rule.expectation, result_format=result_format)


def _format_failure(rule: Rule, describe: Callable[[int], str]) -> str:
    details = _validate_rule(rule, "SUMMARY").result
    if "unexpected_count" not in details:
        return f"- {rule.sentence}: got {details['observed_value']:,.10g}"
    table = pd.DataFrame(rule.values)
    examples = []
    for index in details["partial_unexpected_index_list"][:_MAX_EXAMPLES]:
        row, column = divmod(index, table.shape[1])
        label = f"{describe(row)}, {table.columns[column]}" if table.shape[1] > 1 else describe(row)
        value = table.iloc[row, column]
        examples.append(f"{label}: {'no value' if pd.isna(value) else format(value, '.7g')}")
    counts = f"{details['unexpected_count']:,} of {details['element_count']:,}"
    return f"- {rule.sentence}: {counts} values fail, such as {'; '.join(examples)}"
