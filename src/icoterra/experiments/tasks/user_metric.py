"""A metric that a task computes in `score_samples`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from icoterra.arrays import to_float_array
from icoterra.errors import InputError
from icoterra.experiments.tasks.spec import Metric

_CERTAIN_LOGIT = 30.0  # its softmax rounds to 1, and that of the other classes still has a finite logarithm
_ROUND_OFF = 1e-4  # float32 areas do not add up to exactly 1


@dataclass(frozen=True)
class UserMetric:
    """Calls `score_samples` on the samples that the mask `is_scored` selects. The others get an error of 0."""

    task_name: str
    metric: Metric
    score_samples: Callable[[Tensor, Tensor], Any]

    def compute_errors(self, outputs: Tensor, targets: Tensor, is_scored: np.ndarray) -> np.ndarray:
        """Return the (batch,) errors of a network's `outputs`."""
        return self._evaluate(outputs, targets, is_scored, "the network's outputs")

    def compute_constant_errors(self, outputs: Tensor, targets: Tensor, is_scored: np.ndarray) -> np.ndarray:
        """Return the (batch, predictions) errors of zeros shaped like `outputs`, and then of each single class."""
        errors = [self._evaluate(torch.zeros_like(outputs), targets, is_scored, "the baseline of all-zero outputs")]
        class_count = 0 if targets.is_floating_point() else outputs.shape[1]
        for label in range(class_count):
            logits = torch.zeros_like(outputs)
            logits[:, label] = _CERTAIN_LOGIT
            errors.append(self._evaluate(logits, targets, is_scored, f"the baseline of class {label} everywhere"))
        return np.stack(errors, axis=1)

    def _evaluate(self, outputs: Tensor, targets: Tensor, is_scored: np.ndarray, description: str) -> np.ndarray:
        errors = np.zeros(len(is_scored))
        if is_scored.any():
            indices = torch.tensor(np.flatnonzero(is_scored), device=outputs.device)
            result = self.score_samples(outputs[indices], targets[indices])  # copies, which it may overwrite
            errors[is_scored] = self.metric.from_error(self._validate(result, len(indices), description))
        return errors

    def _validate(self, result: Any, sample_count: int, description: str) -> np.ndarray:
        requirement = f"{self.task_name}.score_samples must return"
        values = to_float_array(result.detach().cpu().double() if isinstance(result, Tensor) else result)
        if values.shape != (sample_count,):
            actual = "None" if result is None else f"the shape {values.shape}"
            raise InputError(f"{requirement} one value for each sample, of shape ({sample_count},); got {actual}.")
        if self.metric.higher_is_better:
            is_valid = (values >= -_ROUND_OFF) & (values <= 1 + _ROUND_OFF)
            accepted = f"values from 0 to 1, since higher is better for {self.metric.name}"
        else:
            is_valid = np.isfinite(values) & (values >= 0)
            accepted = f"finite values of 0 or more for {self.metric.name}"
        if not is_valid.all():
            raise InputError(f"{requirement} {accepted}; got {values[~is_valid][0]:g} for {description}.")
        return values.clip(0, 1) if self.metric.higher_is_better else values
