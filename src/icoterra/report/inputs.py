"""The results that a report is drawn from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import xarray as xr

from icoterra.climate.study import ClassifierResult, ClimateSummary, CoverResult
from icoterra.experiments.analysis.grid_quality import GridQuality
from icoterra.experiments.study import ExperimentResults, StudySummary


@dataclass(frozen=True, kw_only=True)
class GridStudyInputs:
    experiments: Mapping[str, ExperimentResults]
    summary: StudySummary
    qualities: Mapping[str, GridQuality]  # by grid


@dataclass(frozen=True, kw_only=True)
class ClimateStudyInputs:
    summary: ClimateSummary
    models: Mapping[str, CoverResult]  # the pointwise ones
    model_kinds: Mapping[str, str]  # their `kind` settings
    method_scores: Mapping[str, pd.DataFrame]  # each network's comparison of clustering methods
    classifier: ClassifierResult
    classifier_network: str
    type_maps: Mapping[int, xr.Dataset]  # by the requested number of types; each has the dimension `period`
    normals: xr.Dataset  # of the last period
    land_fraction: xr.DataArray  # (lat, lon)


@dataclass(frozen=True, kw_only=True)
class ReportInputs:
    grids: GridStudyInputs | None = None
    climate: ClimateStudyInputs | None = None
    sources: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # each data set's provenance, by its role
    checks: Sequence[Mapping[str, Any]] = ()  # the data checks that passed
    versions: Mapping[str, str] = field(default_factory=dict)  # by library
    parameters: str = ""  # as YAML
