"""The items and findings of each section that a task's `report_sections` can name."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pandas as pd

from icoterra.experiments.analysis.forecasts import tabulate_lead_scores
from icoterra.experiments.analysis.result import ForestAnalysis
from icoterra.experiments.naming import qualify_name
from icoterra.experiments.results import TaskFigure
from icoterra.experiments.study import ExperimentResults, ExperimentSummary
from icoterra.experiments.tasks.spec import Metric
from icoterra.report import accuracy_items, error_items, findings, forecast_items, forest_items, ranking_items
from icoterra.report.inputs import GridStudyInputs
from icoterra.report.items import ItemFactory, ReportItem
from icoterra.report.labels import format_label


@dataclass(frozen=True)
class ExperimentContext:
    """The experiment `name` within its study."""

    name: str
    study: GridStudyInputs
    pretrained_title: str | None = None  # of the weights that experiments on images start from

    @property
    def results(self) -> ExperimentResults:
        return self.study.experiments[self.name]

    @property
    def summary(self) -> ExperimentSummary:
        return self.study.summary.experiments[self.name]

    @property
    def metric(self) -> Metric:
        return self.results.task_spec.metric

    def get_analyses(self, variant: str = "paper") -> dict[str, ForestAnalysis]:
        forests = self.results.forests
        return {name: forest.analyses[variant] for name, forest in forests.items() if variant in forest.analyses}

    def select_experiments(self, section: str) -> dict[str, ExperimentResults]:
        """Return the study's experiments whose task declares `section`."""
        experiments = self.study.experiments
        return {name: results for name, results in experiments.items() if section in results.task_spec.sections}

    def tabulate_epochs(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"model": grid_name, "run": run.name.replace("-", " "), "epoch": number, **metrics}
            for grid_name, training in self.results.trainings.items()
            for run in training.runs
            for number, metrics in enumerate(run.history, 1)
        )


class SectionContent(NamedTuple):
    factories: list[ItemFactory]
    findings: Iterable[str] = ()


def _plan_score_table(context: ExperimentContext) -> SectionContent:
    extra_metrics = {name: result.extra_metrics for name, result in context.results.evaluations.items()}
    title = f"Test {context.metric.label} of each grid"
    ranking = context.summary["ranking"]
    factory = partial(ranking_items.tabulate_scores, "errors", title, ranking, context.metric, extra_metrics)
    return SectionContent([factory], findings.describe_baselines(next(iter(extra_metrics.values()))))


def _plan_forecasts(context: ExperimentContext) -> SectionContent:
    evaluations = context.results.evaluations
    forecasts = {name: result.forecast for name, result in evaluations.items() if result.forecast}
    if not forecasts:
        return SectionContent([])
    scores = tabulate_lead_scores(evaluations)
    best_grid = min(forecasts, key=lambda name: evaluations[name].errors.mean())
    return SectionContent(
        [
            partial(forecast_items.tabulate_variable_errors, scores, forecasts[best_grid].is_seasonal),
            partial(forecast_items.plot_scores_against_lead, scores),
            partial(forecast_items.plot_example, best_grid, forecasts[best_grid]),
            partial(forecast_items.plot_spectra, forecasts),
        ]
    )


def _plan_error_maps(context: ExperimentContext) -> SectionContent:
    tables = [evaluation.table for evaluation in context.results.evaluations.values()]
    if tables[0].empty:
        return SectionContent([])
    return SectionContent([partial(error_items.plot_error_maps, list(context.results.grids.values()), tables)])


def _plan_paired_differences(context: ExperimentContext) -> SectionContent:
    return SectionContent([partial(ranking_items.plot_paired_differences, context.summary["ranking"], context.metric)])


def _plan_validation_curves(context: ExperimentContext) -> SectionContent:
    return SectionContent([partial(ranking_items.plot_validation_curves, context.tabulate_epochs(), context.metric)])


def _plan_cell_forest(context: ExperimentContext) -> SectionContent:
    analyses = context.get_analyses()
    if not analyses:
        return SectionContent([])
    factories: list[ItemFactory] = [partial(forest_items.tabulate_skill, analyses)]
    factories += forest_items.list_item_factories(analyses, kinds=("controls", "weights"))
    return SectionContent(factories, findings.describe_forests(context.summary["ranking"], analyses))


def _plan_across_grids(context: ExperimentContext) -> SectionContent:
    result = context.summary["across_grids"]
    if not result:
        return SectionContent([])
    has_learned = all(model["learned"] for model in context.summary["ranking"]["models"].values())
    factory = partial(error_items.tabulate_across_grids, result)
    return SectionContent([factory], [result["verdict"]] if has_learned else [])


def _plan_accuracy_table(context: ExperimentContext) -> SectionContent:
    statistics = {name: quality.statistics for name, quality in context.study.qualities.items()}
    sentences = [
        *findings.describe_pretraining(context.pretrained_title),
        *findings.describe_cwm_theory(context.summary["ranking"], statistics, context.metric),
        *findings.describe_latitude_gaps(context.summary, context.metric),
        *findings.describe_effects(context.study.summary, context.name, context.metric),
    ]
    return SectionContent([partial(ranking_items.tabulate_accuracy, context.results, context.summary)], sentences)


def _plan_latitude_profiles(context: ExperimentContext) -> SectionContent:
    """One figure, in the first experiment that declares it, shows them all."""
    experiments = context.select_experiments("latitude_profiles")
    if context.name != next(iter(experiments)):
        return SectionContent([])
    evaluations = {
        qualify_name(grid_name, experiment): evaluation
        for experiment, results in experiments.items()
        for grid_name, evaluation in results.evaluations.items()
    }
    tables = {name: evaluation.table for name, evaluation in evaluations.items()}
    cell_counts = {name: evaluation.cell_count for name, evaluation in evaluations.items()}
    has_rolled_model = any(results.settings["train"].get("roll") for results in experiments.values())
    factory = partial(accuracy_items.plot_latitude_profiles, tables, cell_counts, has_rolled_model=has_rolled_model)
    return SectionContent([factory])


def _plan_accuracy_maps(context: ExperimentContext) -> SectionContent:
    """All the study's maps have one colour scale."""
    accuracies = pd.concat(
        evaluation.table["accuracy"]
        for results in context.select_experiments("accuracy_maps").values()
        for evaluation in results.evaluations.values()
    )
    limits = accuracies.min(), accuracies.max()
    results = context.results
    return SectionContent(
        [
            partial(accuracy_items.plot_accuracy_map, grid, results.evaluations[name].table, limits)
            for name, grid in results.grids.items()
        ]
    )


def _plan_training_curves(context: ExperimentContext) -> SectionContent:
    return SectionContent([partial(accuracy_items.plot_training_curves, context.tabulate_epochs())])


def _plan_view_forest(context: ExperimentContext) -> SectionContent:
    analyses = context.get_analyses()
    all_levels = {f"{name}, all levels": analysis for name, analysis in context.get_analyses("all_levels").items()}
    factories: list[ItemFactory] = [partial(forest_items.tabulate_skill, analyses | all_levels)]
    factories += forest_items.list_item_factories(analyses, format_label)
    return SectionContent(factories, findings.describe_forests(context.summary["ranking"], analyses))


def _plan_area_against_response(context: ExperimentContext) -> SectionContent:
    tables = {name: forest.table for name, forest in context.results.forests.items()}
    response = context.results.forest_config.response
    return SectionContent([partial(accuracy_items.plot_area_against_response, tables, response)])


SECTION_PLANNERS: dict[str, Callable[[ExperimentContext], SectionContent]] = {
    "score_table": _plan_score_table,
    "forecasts": _plan_forecasts,
    "error_maps": _plan_error_maps,
    "paired_differences": _plan_paired_differences,
    "validation_curves": _plan_validation_curves,
    "cell_forest": _plan_cell_forest,
    "across_grids": _plan_across_grids,
    "accuracy_table": _plan_accuracy_table,
    "latitude_profiles": _plan_latitude_profiles,
    "accuracy_maps": _plan_accuracy_maps,
    "training_curves": _plan_training_curves,
    "view_forest": _plan_view_forest,
    "area_against_response": _plan_area_against_response,
}


def plan_experiment(context: ExperimentContext) -> SectionContent:
    """Return the content of the sections that the experiment's task declares, and then the task's own figures."""
    factories: list[ItemFactory] = []
    sentences = [context.summary["ranking"]["verdict"]]
    for section in context.results.task_spec.sections:
        content = SECTION_PLANNERS[section](context)
        factories += content.factories
        sentences += content.findings
    for grid_name, evaluation in context.results.evaluations.items():
        for number, figure in enumerate(evaluation.figures, 1):
            factories.append(partial(_wrap_task_figure, figure, number, grid_name))
    return SectionContent(factories, sentences)


def iter_run_figures(results: ExperimentResults, grid_name: str) -> Iterator[tuple[str, str]]:
    """Yield the figures of a grid's MLflow run: a name that is equal for all grids, and that of the report's item."""
    evaluation = results.evaluations[grid_name]
    sections = results.task_spec.sections
    if "accuracy_maps" in sections:
        yield "accuracy-map", f"accuracy-map-{grid_name}"
    if "error_maps" in sections and not evaluation.table.empty:
        yield "error-maps", "error-maps"
    if "forecasts" in sections and evaluation.forecast and evaluation.forecast.scores["lead_hours"].nunique() > 1:
        yield "error-against-lead", "error-against-lead"
    for number in range(1, len(evaluation.figures) + 1):
        yield f"task-figure-{number}", _get_task_figure_name(number, grid_name)


def _get_task_figure_name(number: int, grid_name: str) -> str:
    return f"task-figure-{number}-{grid_name}"


def _wrap_task_figure(figure: TaskFigure, number: int, grid_name: str) -> ReportItem:
    return ReportItem(
        _get_task_figure_name(number, grid_name),
        f"{figure.title}: {grid_name}",
        "Drawn by the task, with the network of the first run.",
        data=None,
        rendered_files={"png": figure.png, "pdf": figure.pdf},
    )
