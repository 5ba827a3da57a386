"""Training, testing and saving the fits of a land-cover model, for the stages `climate` and `globe`."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from icoterra.climate.data.samples import Samples
from icoterra.climate.models.metrics import compute_confusion_matrix, compute_cover_losses, compute_cover_metrics
from icoterra.climate.study import CoverFit, get_model_file
from icoterra.training.checkpoints import Checkpoint, EpochMetrics
from icoterra.training.loop import Trainer


def split_samples(samples: Samples, fold: int | None) -> tuple[Samples, Samples | None, Samples]:
    """Return the training, validation and test samples. With no `fold`, test on the last training period, as Van."""
    return (samples, None, samples.select_latest_period()) if fold is None else samples.split(fold)


def advance_fit(
    trainer: Trainer,
    state: bytes | None,
    predict: Callable[[Any, Samples], np.ndarray],
    samples: Samples,
    fold: int | None,
) -> Checkpoint:
    """Train from `state` until the next checkpoint. The result of the last one is the network and its `CoverFit`.

    `predict` maps the network and some samples to their (samples, 14) fractions.
    """
    checkpoint = trainer.run_until_checkpoint(state)
    if not checkpoint.finished:
        return checkpoint
    network = trainer.load_best_network(checkpoint.state)
    fit = score_fit(partial(predict, network), samples, fold, checkpoint.history)
    return checkpoint._replace(result=(network, fit))


def score_fit(
    predict: Callable[[Samples], np.ndarray], samples: Samples, fold: int | None, history: list[EpochMetrics]
) -> CoverFit:
    """Score `predict` on the validation and test samples of `fold`."""
    _, validation, test = split_samples(samples, fold)
    predicted = predict(test)
    return CoverFit(
        fold=fold,
        cells=len(test),
        scores=compute_cover_metrics(predicted, test),
        losses=compute_cover_losses(predicted, test.cover)[test.period == samples.period.max()],
        history=history,
        validation=None if validation is None else compute_cover_metrics(predict(validation), validation),
        confusion=compute_confusion_matrix(predicted, test.cover).tolist(),
    )


def save_networks(checkpoints: Iterable[Checkpoint], directory: Path) -> list[CoverFit]:
    """Save the network of each finished checkpoint that has one to `directory`, and return all their fits."""
    fits = []
    for network, fit in (checkpoint.result for checkpoint in checkpoints):
        if network is not None:
            network.save(get_model_file(directory, fit.fold))
        fits.append(fit)
    return fits
