"""The serialised state of a training run, and the interval between checkpoints."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch

from icoterra.errors import InputError

EpochMetrics = dict[str, float]
_DEFAULT_INTERVAL_SECONDS = 30.0
_interval_override: ContextVar[float | None] = ContextVar("checkpoint_interval", default=None)


class Checkpoint(NamedTuple):
    """A training run at the end of an epoch."""

    history: list[EpochMetrics]  # one entry for each completed epoch
    finished: bool
    state: bytes  # everything that resuming the run needs
    result: Any = None  # an extra return value of a finished run, such as its predictions


def pack_state(**state: Any) -> bytes:
    """Serialise tensors and plain Python values."""
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()


def unpack_state(state: bytes) -> dict[str, Any]:
    """Invert `pack_state`, with all tensors on the CPU."""
    return torch.load(io.BytesIO(state), map_location="cpu", weights_only=True)


def get_checkpoint_interval() -> float:
    """Return the minimum seconds between checkpoints: ICOTERRA_CHECKPOINT_SECONDS, or 30. 0 means every epoch."""
    if (override := _interval_override.get()) is not None:
        return override
    setting = os.environ.get("ICOTERRA_CHECKPOINT_SECONDS")
    if not setting:
        return _DEFAULT_INTERVAL_SECONDS
    try:
        seconds = float(setting)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise InputError(f"ICOTERRA_CHECKPOINT_SECONDS must be a number of seconds, 0 or more; got {setting!r}.")
    return seconds


@contextmanager
def override_checkpoint_interval(seconds: float) -> Iterator[None]:
    """Make `get_checkpoint_interval` return `seconds` in the block, whatever this process's environment says."""
    token = _interval_override.set(seconds)
    try:
        yield
    finally:
        _interval_override.reset(token)
