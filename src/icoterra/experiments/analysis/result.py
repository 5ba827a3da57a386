"""The settings and results of forest analyses, and their files."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import pandas as pd

from icoterra.experiments.tasks.spec import FeatureSet
from icoterra.files import read_json, write_json
from icoterra.io.tables import write_csv
from icoterra.io.versioned import read_versioned_json

FORMAT_VERSION = 1
_WEIGHTS_FILE = "weights.json"
_CONFIG_FILE = "forest.json"
_INDEX_FILE = "analyses.json"
_TABLE_FILE = "table.csv"
_WEIGHT_PREFIXES = {"weights": "weight", "permutation": "permutation", "feature_weights": "importance"}


@dataclass(frozen=True, kw_only=True)
class ForestConfig:
    """The section `forest` of params.yaml, with what the task declares."""

    features: FeatureSet
    response: str  # the column to explain
    min_correlation: float
    trees: int
    trials: int
    repeats: int
    seed: int
    fov: float | None = None  # degrees; only for `view_quality`
    stages: int | None = None  # how many coarser levels add features; only for `view_quality`

    def save(self, directory: Path) -> None:
        write_json(directory / _CONFIG_FILE, asdict(self))

    @classmethod
    def load(cls, directory: Path) -> Self:
        return cls(**read_json(directory / _CONFIG_FILE))


@dataclass(frozen=True)
class ForestAnalysis:
    """The analysis of one table."""

    summary: dict[str, Any]  # the content of weights.json
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # the data of the figures

    def save(self, directory: Path) -> None:
        write_json(directory / _WEIGHTS_FILE, self.summary)
        for name, table in self.tables.items():
            write_csv(table, directory / f"{name}.csv")

    @classmethod
    def load(cls, directory: Path) -> Self:
        tables = {file.stem: pd.read_csv(file) for file in directory.glob("*.csv")}
        return cls(read_json(directory / _WEIGHTS_FILE), tables)


@dataclass(frozen=True)
class ForestResult:
    """The analyses of one experiment on one grid. There are none if its errors have no location."""

    table: pd.DataFrame = field(default_factory=pd.DataFrame)  # the response and all features, by location
    analyses: dict[str, ForestAnalysis] = field(default_factory=dict)  # by variant; the first is the main one

    @property
    def main_analysis(self) -> ForestAnalysis:
        return next(iter(self.analyses.values()))

    @property
    def metrics(self) -> dict[str, float | None]:
        if not self.analyses:
            return {}
        summary = self.main_analysis.summary
        metrics = {key: value for key, value in summary.items() if key.startswith(("r2_", "rmse_"))}
        metrics.pop("r2_held_out", None)  # it is `r2_blocked` with an interval
        for variant, analysis in list(self.analyses.items())[1:]:
            metrics[f"r2_blocked_{variant}"] = analysis.summary["r2_blocked"]
        metrics["features_kept"] = len(summary["kept"])
        for key, prefix in _WEIGHT_PREFIXES.items():
            metrics |= {f"{prefix}_{name}": estimate["value"] for name, estimate in summary.get(key, {}).items()}
        return metrics

    def list_main_files(self, directory: Path) -> list[Path]:
        """Return the files in `directory` that hold the main analysis's weights, and the table."""
        return [directory / next(iter(self.analyses)) / _WEIGHTS_FILE, directory / _TABLE_FILE]

    def save(self, directory: Path) -> None:
        if self.analyses:
            write_csv(self.table, directory / _TABLE_FILE)
        for variant, analysis in self.analyses.items():
            analysis.save(directory / variant)
        write_json(directory / _INDEX_FILE, {"format": FORMAT_VERSION, "variants": list(self.analyses)})

    @classmethod
    def load(cls, directory: Path) -> Self:
        variants = read_versioned_json(directory / _INDEX_FILE, FORMAT_VERSION)["variants"]
        if not variants:
            return cls()
        analyses = {variant: ForestAnalysis.load(directory / variant) for variant in variants}
        return cls(pd.read_csv(directory / _TABLE_FILE), analyses)
