"""The typed results of fitting and testing climate models, and their files. Loading them does not import torch."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from icoterra.climate.types.metadata import ClimateType
from icoterra.files import write_atomically, write_json
from icoterra.io.tables import write_csv
from icoterra.io.versioned import read_versioned_json

FORMAT_VERSION = 3
_SCORES_FILE = "scores.json"
_LOSSES_FILE = "losses.npz"
_TYPES_FILE = "types.json"
_TYPE_SCORES_FILE = "scores.csv"
_SUMMARY_FILE = "climate.json"
_BLOCKS_FILE = "globe_blocks.csv"


def get_fit_name(fold: int | None) -> str:
    """Return the name of the fit that holds out `fold`. None is the fit on all blocks, which users get."""
    return "all-blocks" if fold is None else f"fold-{fold}"


def get_model_file(directory: Path, fold: int | None) -> Path:
    return directory / f"{get_fit_name(fold)}.safetensors"


@dataclass(frozen=True, kw_only=True)
class CoverFit:
    """One fit of a land-cover model, and its test."""

    fold: int | None  # with None, it is tested on its training cells, which is Van's protocol
    cells: int  # the number of test samples
    scores: dict[str, float]
    losses: np.ndarray  # (cells of the last period,), in the order of the samples, for paired comparisons
    history: list[dict[str, float]]  # the metrics of each epoch; empty for a model that has no epochs
    validation: dict[str, float] | None = None
    confusion: list[list[int]] | None = None  # (true class, predicted class)

    @property
    def metrics(self) -> dict[str, float]:
        protocol = "article_protocol" if self.fold is None else "block"
        return {f"{protocol}_{name}": value for name, value in self.scores.items()}


@dataclass(frozen=True, kw_only=True)
class CoverResult:
    """The fits of one land-cover model."""

    folds: list[CoverFit]
    all_blocks: CoverFit | None = None
    initial_thresholds: dict[str, float] = field(default_factory=dict)  # of the first fold, if it learns any
    grid_cell_count: int = 0  # of the grid on which it reads the surroundings, if it does

    @property
    def fits(self) -> list[CoverFit]:
        return [*self.folds, self.all_blocks] if self.all_blocks else self.folds

    @property
    def metrics(self) -> dict[str, float]:
        """The mean of each metric over the fits that have it."""
        return pd.DataFrame(fit.metrics for fit in self.fits).mean().to_dict()

    @property
    def held_out_losses(self) -> np.ndarray:
        return np.concatenate([fit.losses for fit in self.folds])

    def save(self, directory: Path) -> None:
        content = asdict(self)
        for fit in filter(None, [*content["folds"], content["all_blocks"]]):
            del fit["losses"]
        write_json(directory / _SCORES_FILE, {"format": FORMAT_VERSION, **content})
        losses: dict[str, Any] = {get_fit_name(fit.fold): fit.losses for fit in self.fits}
        with write_atomically(directory / _LOSSES_FILE) as temporary_path:
            np.savez(temporary_path, allow_pickle=False, format=FORMAT_VERSION, **losses)

    @classmethod
    def load(cls, directory: Path) -> Self:
        content = read_versioned_json(directory / _SCORES_FILE, FORMAT_VERSION)
        with np.load(directory / _LOSSES_FILE) as losses:

            def load_fit(fields: dict[str, Any]) -> CoverFit:
                return CoverFit(losses=losses[get_fit_name(fields["fold"])], **fields)

            return cls(
                folds=[load_fit(fields) for fields in content["folds"]],
                all_blocks=content["all_blocks"] and load_fit(content["all_blocks"]),
                initial_thresholds=content["initial_thresholds"],
                grid_cell_count=content["grid_cell_count"],
            )


@dataclass(frozen=True, kw_only=True)
class ClassifierResult:
    """The climate types of a classifier, and its scores on held-out blocks."""

    card: dict[str, Any]  # the model card, with the metrics under `scores`
    schemes: dict[str, Sequence[ClimateType]]  # by the name of the scheme
    scores: pd.DataFrame  # one row for each fold and scheme

    @property
    def metrics(self) -> dict[str, float | None]:
        return self.card["scores"]

    @staticmethod
    def get_classifier_file(directory: Path) -> Path:
        return directory / "classifier.safetensors"

    @staticmethod
    def get_map_file(directory: Path, type_count: int) -> Path:
        """Return the NetCDF file with the map of each period."""
        return directory / f"types{type_count}.nc"

    def save(self, directory: Path) -> None:
        schemes = {name: list(map(asdict, types)) for name, types in self.schemes.items()}
        write_json(directory / _TYPES_FILE, {"format": FORMAT_VERSION, "card": self.card, "schemes": schemes})
        write_csv(self.scores, directory / _TYPE_SCORES_FILE)

    @classmethod
    def load(cls, directory: Path) -> Self:
        content = read_versioned_json(directory / _TYPES_FILE, FORMAT_VERSION)
        schemes: dict[str, Sequence[ClimateType]] = {
            name: [ClimateType(**fields) for fields in types] for name, types in content["schemes"].items()
        }
        return cls(card=content["card"], schemes=schemes, scores=pd.read_csv(directory / _TYPE_SCORES_FILE))


@dataclass(frozen=True, kw_only=True)
class ClimateSummary:
    is_synthetic: bool
    model_metrics: dict[str, dict[str, float]]  # by the name of a pointwise model
    globe_metrics: dict[str, dict[str, float]]  # by the grid of a model that reads the surroundings
    type_metrics: dict[str, float | None]
    globe_comparison: dict[str, Any]  # from `compare_models`, with each model's `cells`
    block_changes: pd.DataFrame  # each held-out block's change in loss, with a column for each grid

    @property
    def all_model_metrics(self) -> dict[str, dict[str, float]]:
        return self.model_metrics | {f"globe on {name}": row for name, row in self.globe_metrics.items()}

    def save(self, directory: Path) -> None:
        content = {name: value for name, value in vars(self).items() if name != "block_changes"}
        write_json(directory / _SUMMARY_FILE, {"format": FORMAT_VERSION, **content})
        write_csv(self.block_changes, directory / _BLOCKS_FILE)

    @classmethod
    def load(cls, directory: Path) -> Self:
        content = read_versioned_json(directory / _SUMMARY_FILE, FORMAT_VERSION)
        del content["format"]
        return cls(**content, block_changes=pd.read_csv(directory / _BLOCKS_FILE))
