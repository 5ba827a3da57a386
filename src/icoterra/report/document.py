"""The whole report: results in, figures and the page out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from icoterra.experiments.naming import qualify_name
from icoterra.report import headlines, quality_items
from icoterra.report.climate_sections import plan_climate_sections, plan_explorer
from icoterra.report.experiment_sections import ExperimentContext, plan_experiment
from icoterra.report.findings import describe_climate
from icoterra.report.inputs import ClimateStudyInputs, GridStudyInputs, ReportInputs
from icoterra.report.items import ItemFactory, ReportItem, ReportSection, apply_figure_style
from icoterra.report.page import write_page
from icoterra.report.ranking_items import tabulate_scores
from icoterra.report.terms import build_glossary

Task = Callable[[], Any]
_SOURCE_TITLES = {
    "images": "Images",
    "pretrained": "Pretrained weights",
    "normals": "Normals",
    "land_cover": "Land cover",
}


@dataclass
class _Outline:
    """The page's content before its figures are drawn."""

    sections: list[ReportSection] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    answers: dict[str, str] = field(default_factory=dict)  # by question
    findings: dict[str, list[str]] = field(default_factory=dict)  # by question


def _run_serially(tasks: Sequence[Task]) -> list[Any]:
    return [task() for task in tasks]


def write_report(
    inputs: ReportInputs,
    page_file: Path,
    figure_directory: Path,
    executor: Callable[[Sequence[Task]], Sequence[Any]] = _run_serially,
) -> None:
    """Write each item's files and the page. `executor` calls picklable functions, and lists their results."""
    outline = _Outline()
    if inputs.grids:
        _add_grid_study(outline, inputs.grids, inputs.sources)
    if inputs.climate:
        _add_climate_study(outline, inputs.climate)
    tasks: list[Task] = [
        partial(_save_items, factory, figure_directory, section.stamp, section.experiment)
        for section in outline.sections
        for factory in section.factories
    ]
    if inputs.climate:
        tasks.insert(0, plan_explorer(inputs.climate))
    results = iter(executor(tasks))
    explorer = next(results) if inputs.climate else None
    write_page(
        page_file,
        figure_directory,
        notices=outline.notices,
        studies={"grids": bool(inputs.grids), "climate": bool(inputs.climate)},
        answers=outline.answers,
        glossary=build_glossary(inputs),
        findings=outline.findings,
        sections={
            section.title: [item for _ in section.factories for item in next(results)] for section in outline.sections
        },
        explorer=explorer,
        checks=inputs.checks,
        sources={_SOURCE_TITLES[role]: source for role, source in inputs.sources.items()},
        versions=inputs.versions,
        parameters=inputs.parameters,
    )


def _add_grid_study(outline: _Outline, study: GridStudyInputs, sources: Mapping[str, Mapping[str, Any]]) -> None:
    image_stamp, image_notices = _describe_images(sources.get("images"))
    outline.notices += image_notices
    weights = sources.get("pretrained")
    pretrained_title = weights["title"] if weights and not weights["builtin"] else None
    sentences = []
    equal_cell_factories: list[ItemFactory] = []
    for series in study.summary.equal_cells:
        ranking = series["ranking"]
        first_experiment = series["experiments"][0]
        title = " and ".join(series["experiments"])
        cell_count = next(iter(ranking["models"].values()))["cells"]
        sentences.append(f"At {cell_count:,} cells each, between {title}: {ranking['verdict']}")
        metric = study.experiments[first_experiment].task_spec.metric
        equal_cell_factories.append(
            partial(tabulate_scores, f"equal-cells-{first_experiment}", title, ranking, metric, {})
        )
    for name, results in study.experiments.items():
        content = plan_experiment(ExperimentContext(name, study, pretrained_title))
        stamp = image_stamp if results.task_spec.uses_project_images else ""
        outline.sections.append(ReportSection(f"Experiment: {name}", content.factories, stamp, name))
        sentences += [f"{name.capitalize()}: {sentence}" for sentence in content.findings]
    if equal_cell_factories:
        outline.sections.append(ReportSection("At equal counts of cells", equal_cell_factories))
    outline.sections.append(ReportSection("Grid quality", _plan_quality(study)))
    question = "Which grid should a spherical network run on?"
    outline.answers[question] = headlines.format_grid_answer(study)
    outline.findings[question] = sentences


def _describe_images(source: Mapping[str, Any] | None) -> tuple[str, list[str]]:
    """Return the stamp of the figures and the page's notices, if the images are not a real study's."""
    if source and source["synthetic"]:
        return "Synthetic images", ["The images are synthetic."]
    if source and source["builtin"] == "digits":
        return "Demo: handwritten digits", ["The images are small handwritten digits, and training is short."]
    return "", []


def _plan_quality(study: GridStudyInputs) -> list[ItemFactory]:
    qualities = study.qualities
    statistics = {name: {"cells": len(quality.grid), **quality.statistics} for name, quality in qualities.items()}
    return [
        partial(quality_items.tabulate_spreads, statistics),
        partial(quality_items.plot_ratios_to_minimum, {name: quality.cells for name, quality in qualities.items()}),
        *(partial(quality_items.plot_feature_maps, quality.grid, quality.features) for quality in qualities.values()),
    ]


def _add_climate_study(outline: _Outline, study: ClimateStudyInputs) -> None:
    summary = study.summary
    stamp = "Synthetic data: not Earth" if summary.is_synthetic else ""
    marker = " (synthetic)" if summary.is_synthetic else ""
    if summary.is_synthetic:
        outline.notices.append("The climate is that of a synthetic planet, and says nothing about Earth.")
    outline.sections += plan_climate_sections(study, stamp)
    type_counts = list(study.type_maps)
    question = f"What climate is this?{marker}"
    outline.answers[question] = headlines.format_climate_answer(summary, type_counts[0])
    outline.findings[question] = list(describe_climate(summary, type_counts))
    outline.findings[f"Do a place's surroundings tell more?{marker}"] = [summary.globe_comparison["verdict"]]


def _save_items(factory: ItemFactory, directory: Path, stamp: str, experiment: str | None) -> list[ReportItem]:
    with apply_figure_style():
        result = factory()
        items = [result] if isinstance(result, ReportItem) else result
        if experiment:
            items = (replace(item, name=qualify_name(item.name, experiment)) for item in items)
        return [item.save(directory, stamp) for item in items]
