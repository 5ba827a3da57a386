"""The names of an experiment's runs, rows of metrics and figures."""

_DEFAULT_EXPERIMENT = "images"  # the name of an entry in params.yaml, whatever its task; it needs no suffix


def qualify_name(name: str, experiment: str) -> str:
    """Return `name`, such as a grid's or a figure's, with the suffix that identifies `experiment`."""
    return name if experiment == _DEFAULT_EXPERIMENT else f"{name}-{experiment}"
