"""Axis labels and table headers."""

import re

_UNIT_BY_PATTERN = {"dis_(mean|std)": "km", "angle_(mean|std)": "rad", "accuracy|probability": "0 to 1", ".*": "ratio"}


def format_label(name: str) -> str:
    """Append its unit to the `name` of one of the 14 features, or of the response."""
    return next(f"{name} ({unit})" for pattern, unit in _UNIT_BY_PATTERN.items() if re.fullmatch(pattern, name))


def format_name(name: str) -> str:
    return name.replace("_", " ")
