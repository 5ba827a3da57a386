"""A scheme: one set of types, and the rule that assigns locations to them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from icoterra.climate.data.samples import Samples
from icoterra.climate.types.clustering import Algorithm, Clusters, fit_clusters, fit_principal_axes
from icoterra.climate.types.confidence import Calibration, TypeAssignment, fit_calibration
from icoterra.climate.types.criteria import compute_criteria
from icoterra.climate.types.definitions import DEFINITION_LIMITS, choose_definitions, find_matches
from icoterra.climate.types.description import describe_types, sort_warm_to_cold
from icoterra.climate.types.domain import ICE_CLASS_INDEX
from icoterra.climate.types.features import ClimateFeatures, FeatureSource
from icoterra.climate.types.format2 import Format2JointTypes
from icoterra.climate.types.joint import JointTypes, fit_climate_only_rule, fit_joint_types
from icoterra.climate.types.metadata import ClimateType

_ICE_MARGIN_PER_KELVIN = 0.2  # by which the warmest month is below 0 °C


@dataclass(frozen=True)
class Scheme:
    """A classifier of format 1 has neither `climate_only_rule` nor `calibration`."""

    source: FeatureSource
    rule: JointTypes | Format2JointTypes | Clusters
    types: list[ClimateType]
    climate_only_rule: JointTypes | Format2JointTypes | None = None  # replaces `rule` for novel climates
    calibration: Calibration | None = None

    def compute_scores(self, features: ClimateFeatures) -> np.ndarray:
        """Return (locations, types) scores. Ice scores highest in the type with the most snow and ice."""
        scores = self.rule.compute_scores(features.get_features(self.source))
        (novel_rows,) = np.nonzero(features.novel_weight)
        if self.climate_only_rule is not None and len(novel_rows):
            weights = features.novel_weight[novel_rows, None]
            climate_scores = self.climate_only_rule.compute_scores(features.joint[novel_rows])
            scores[novel_rows] = (1 - weights) * scores[novel_rows] + weights * climate_scores
        (ice_rows,) = np.nonzero(features.ice_weight)
        if len(ice_rows):
            ice_type = np.argmax([climate_type.cover[ICE_CLASS_INDEX] for climate_type in self.types])
            kelvins_below_freezing = np.maximum(-features.normals[ice_rows, 0].max(axis=1), 0)
            winning_scores = scores[ice_rows].max(axis=1) + _ICE_MARGIN_PER_KELVIN * kelvins_below_freezing + 1e-3
            scores[ice_rows, ice_type] += features.ice_weight[ice_rows] * (winning_scores - scores[ice_rows, ice_type])
        return scores

    def assign_types(self, features: ClimateFeatures) -> TypeAssignment:
        return TypeAssignment.from_scores(self.compute_scores(features))


class SchemeTrainingData(NamedTuple):
    """The inputs of `fit_scheme`, which all schemes of a classifier share."""

    cells: Samples  # cover and PET may be NaN
    features: ClimateFeatures  # of `cells`
    sampled_rows: np.ndarray  # indices into `cells`, sampled by area
    noisy_features: ClimateFeatures  # of the sampled rows, after `perturb_normals`


def fit_scheme(
    data: SchemeTrainingData, source: FeatureSource, algorithm: Algorithm, type_count: int, seed: int
) -> Scheme:
    """Cluster the features `source` into at most `type_count` types; then order, describe and calibrate them."""
    cells, features, sampled_rows, noisy_features = data
    inputs = features.get_features(source)
    rule: JointTypes | Clusters
    if source == "joint":
        sampled_cover = cells.cover[sampled_rows]
        rule, definitions = fit_joint_types(inputs[sampled_rows], noisy_features.joint, sampled_cover, type_count, seed)
    else:
        rule = fit_clusters(inputs, fit_principal_axes(inputs, source), algorithm, type_count, seed)
        matches = find_matches(compute_criteria(features.normals_with_estimated_pet))
        definitions = choose_definitions(matches, rule.compute_scores(inputs).argmax(axis=1), type_count, cells.area)
    has_land = cells.area > 0
    order = sort_warm_to_cold(rule.compute_scores(inputs).argmax(axis=1)[has_land], cells[has_land])
    rule = rule.select_types(order)
    definitions = definitions[order]
    labels = rule.compute_scores(inputs).argmax(axis=1)

    cover = np.where(np.isnan(cells.cover), features.cover, cells.cover)
    types = describe_types(
        labels, features.filled_normals, cover, cells.area, None if source == "cover" else definitions
    )
    limits = DEFINITION_LIMITS[definitions]
    climate_only_rule = fit_climate_only_rule(features.joint[sampled_rows], labels[sampled_rows], limits)
    scheme = Scheme(source, rule, types, climate_only_rule)

    assignment = TypeAssignment(*(values[sampled_rows] for values in scheme.assign_types(features)))
    is_stable = scheme.assign_types(noisy_features).types == assignment.types
    return replace(scheme, calibration=fit_calibration(assignment, is_stable, len(types)))
