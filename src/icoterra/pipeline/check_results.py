"""The files in which a check stage records what passed."""

from pathlib import Path
from typing import Any

from icoterra.files import read_json, write_json

CheckResult = dict[str, Any]  # `title`, `rows`, `expectations` as sentences, and any `counts`
PASSED_MARKER = "passed"
_RESULTS_FILE = "outcomes.json"


def write_check_results(directory: Path, results: list[CheckResult]) -> None:
    """Later stages depend on the marker, which never changes: a new check or another grid retrains nothing."""
    write_json(directory / _RESULTS_FILE, results)
    (directory / PASSED_MARKER).write_text("passed\n")


def read_check_results(directory: Path) -> list[CheckResult]:
    """Return no results if the stage is switched off."""
    file = directory / _RESULTS_FILE
    return read_json(file) if file.exists() else []
