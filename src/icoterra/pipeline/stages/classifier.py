from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr

from icoterra.climate.data.normals import CLIMATOLOGY_PERIOD
from icoterra.climate.data.periods import format_span, parse_span
from icoterra.climate.data.samples import SOUTHERN_LIMIT, Samples
from icoterra.climate.map_building import build_precomputed_map
from icoterra.climate.maps import classify_maps
from icoterra.climate.models.networks import ClimateNetwork
from icoterra.climate.study import ClassifierResult, get_model_file
from icoterra.climate.types.classifier import Classifier
from icoterra.climate.types.comparison import KOPPEN_30, MEASURES, score_classifier
from icoterra.climate.types.fitting import fit_classifier
from icoterra.climate.types.metadata import BIOMES
from icoterra.files import write_atomically
from icoterra.pipeline import layout
from icoterra.pipeline.climate_data import load_samples, read_climate_sources
from icoterra.pipeline.executor import run_with_progress
from icoterra.pipeline.stage import Stage
from icoterra.pipeline.tracking.records import RunRecord
from icoterra.pipeline.tracking.tracker import Tracker


def run(stage: Stage) -> None:
    params = stage.params
    directory = stage.output_path
    samples = load_samples(complete=False).select_latest_period()
    with Tracker(stage.name) as tracker:
        (classifier, _), *held_out = _fit_all_folds(stage, samples)
        for fold, (fold_classifier, _) in zip(params.climate.folds, held_out, strict=True):
            fold_classifier.save(get_model_file(directory, fold))
        scores = pd.concat(table for _, table in held_out)
        card = _build_model_card(stage, samples, scores)
        period = int(samples.period[0])
        with xr.open_dataset(layout.NORMALS_FILE) as normals, xr.open_dataset(layout.LAND_COVER_FILE) as cover:
            classifier = replace(classifier, card=card)
            map_archive = build_precomputed_map(classifier, normals.sel(period=period), cover.sel(period=period))
            classifier = replace(classifier, map_archive=map_archive)
            for count in params.types.counts:
                maps = _classify_periods(normals.sel(lat=normals["lat"] > SOUTHERN_LIMIT), classifier, count)
                with write_atomically(ClassifierResult.get_map_file(directory, count)) as temporary_path:
                    maps.to_netcdf(temporary_path)
        model_file = ClassifierResult.get_classifier_file(directory)
        classifier.save(model_file)
        result = ClassifierResult(
            card=card, schemes={name: scheme.types for name, scheme in classifier.schemes.items()}, scores=scores
        )
        result.save(directory)
        record = RunRecord(
            stage.key,
            "climate-types",
            params=stage.settings | read_climate_sources(),
            tags={"kind": "types"},
            metrics=result.metrics,
            model=model_file.as_posix(),
        )
        tracker.record(directory, [record])


def _fit_all_folds(stage: Stage, samples: Samples) -> list[tuple[Classifier, pd.DataFrame | None]]:
    """Return the result of `_fit_fold` for all blocks, and then for each fold."""
    params = stage.params
    options = params.classifier.model_dump(exclude={"network"})
    options |= {"counts": params.types.counts, "seed": params.climate.seed, "device": params.climate.device}
    network_directory = layout.get_climate_directory(params.classifier.network)
    tasks = [
        partial(_fit_fold, ClimateNetwork.load(get_model_file(network_directory, fold)), samples, fold, options)
        for fold in [None, *params.climate.folds]
    ]
    return run_with_progress("classifier", tasks, params.climate.device)


def _fit_fold(
    network: ClimateNetwork, samples: Samples, fold: int | None, options: dict[str, Any]
) -> tuple[Classifier, pd.DataFrame | None]:
    """Fit on all blocks if `fold` is None. Otherwise fit on its training blocks, and return its scores too."""
    if fold is None:
        return fit_classifier(network, samples, **options), None
    classifier = fit_classifier(network, samples.split(fold)[0], **options)
    return classifier, score_classifier(classifier, samples.select_complete(), fold)


def _build_model_card(stage: Stage, samples: Samples, scores: pd.DataFrame) -> dict[str, Any]:
    network = stage.params.classifier.network
    sources = read_climate_sources()
    period = int(samples.period[0])
    is_climatology = period == CLIMATOLOGY_PERIOD
    return {
        "title": f"{network} network on {sources['normals']} and {sources['land_cover']}",
        "folds": stage.params.climate.folds,
        "cells": len(samples),
        "period": format_span(parse_span(str(sources["normals"]))) if is_climatology else f"ending in {period}",
        "scores": _summarize_scores(scores, pd.read_csv(layout.get_types_file(network))),
        **sources,
    }


def _summarize_scores(scores: pd.DataFrame, method_scores: pd.DataFrame) -> dict[str, float | None]:
    """Return means over the folds, except for `mixed`, which is the worst fold's."""
    koppen = method_scores.loc[method_scores["source"] == KOPPEN_30, list(MEASURES)].mean()
    metrics = scores[["block_loss", "block_accuracy", "block_kappa", "novel"]].mean().to_dict()
    metrics |= koppen.add_prefix("koppen30_").to_dict()
    for scheme, rows in scores.groupby("scheme", sort=False):
        means = rows[[*MEASURES, "same_without_pet"]].mean()
        means["cover_over_koppen30"] = means["cover"] / koppen["cover"]
        means["mixed"] = rows["mixed"].max()
        metrics |= means.add_prefix(f"{scheme}_" if scheme == BIOMES else f"types{scheme}_").to_dict()
    return metrics


def _classify_periods(normals: xr.Dataset, classifier: Classifier, type_count: int) -> xr.Dataset:
    maps = [
        classify_maps(normals.sel(period=period), classifier, type_count).drop_vars("fraction")
        for period in normals["period"].to_numpy()
    ]
    spatial_names = [name for name, values in maps[0].items() if {"lat", "lon"} <= set(values.dims)]
    joined = xr.concat(maps, normals["period"], data_vars=spatial_names)
    return joined.drop_attrs(deep=False).assign_attrs(icoterra_format=1)
