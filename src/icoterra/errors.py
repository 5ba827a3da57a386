"""User-facing errors and warnings, and helpers that format their messages."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


class InputError(ValueError):
    """A file, setting or argument that cannot be used. The message names it and says why."""


class OutputError(InputError):
    """An output file that cannot be written."""


@contextmanager
def prefix_errors(origin: object) -> Iterator[None]:
    """Re-raise a read error in the block as an `InputError` whose message starts with `origin`, such as a path."""
    try:
        yield
    except OutputError:
        raise
    except (OSError, EOFError, RuntimeError, ValueError) as error:
        raise InputError(f"{origin}: {str(error).rstrip('.')}.") from error


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Re-raise a failed import in the block as an `InputError` that names the package extra `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}. Install icoterra with its extra [{extra}], or that package."
        ) from error


def print_warning(text: str) -> None:
    """Print `text`, such as what was skipped or assumed, to standard error."""
    print(text, file=sys.stderr)


def describe_inputs(names: Sequence[str]) -> str:
    """Return a short list of input `names`, for a message prefix or a table cell."""
    return format_truncated_list(names, 3)


def format_truncated_list(items: Iterable[object], limit: int = 5) -> str:
    """Return the first `limit` of `items`, separated by commas, and the count of any others."""
    names = [str(item) for item in items]
    suffix = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + suffix


def format_list(names: Iterable[str]) -> str:
    """Return one or more `names` in the form "a, b and c"."""
    *leading_names, last_name = names
    return f"{', '.join(leading_names)} and {last_name}" if leading_names else last_name
