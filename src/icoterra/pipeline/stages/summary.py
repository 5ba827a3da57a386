import pandas as pd

from icoterra.climate.study import ClimateSummary
from icoterra.experiments.naming import qualify_name
from icoterra.experiments.study import StudySummary, summarize_study
from icoterra.files import write_json
from icoterra.io.tables import write_csv
from icoterra.pipeline import layout
from icoterra.pipeline.climate_summary import summarize_climate
from icoterra.pipeline.experiment_results import load_experiment_results
from icoterra.pipeline.metrics import build_metrics
from icoterra.pipeline.stage import Stage
from icoterra.pipeline.tracking.climate_records import build_loss_ratio_records
from icoterra.pipeline.tracking.experiment_records import build_ranking_records
from icoterra.pipeline.tracking.records import write_runs


def run(stage: Stage) -> None:
    params = stage.params
    experiments = {name: load_experiment_results(name, params.projections) for name in params.experiments}
    study = summarize_study(experiments)
    study.save(layout.COMPARISON_FILE)
    records = []
    for name, summary in study.experiments.items():
        records += build_ranking_records(name, summary["ranking"])
    climate = summarize_climate(params) if params.climate.enabled else None
    if climate:
        climate.save(layout.SUMMARY_DIRECTORY)
        records += build_loss_ratio_records(climate)
    write_json(layout.METRICS_FILE, build_metrics(experiments, study, climate))
    write_runs(layout.SUMMARY_DIRECTORY, records)  # the stage `track` logs them
    _write_plot_tables(study, climate)


def _write_plot_tables(study: StudySummary, climate: ClimateSummary | None) -> None:
    """Write the tables of `dvc plots`."""
    errors = {
        f"{qualify_name(grid_name, experiment)} ({model['cells']:,} cells)": model["error"]["value"]
        for experiment, summary in study.experiments.items()
        for grid_name, model in summary["ranking"]["models"].items()
    }
    write_csv(pd.DataFrame({"model": list(errors), "test_error": list(errors.values())}), layout.GRID_PLOT_FILE)
    rows = climate.all_model_metrics if climate else {}
    write_csv(pd.DataFrame(rows.values(), list(rows)).reset_index(names="model"), layout.CLIMATE_PLOT_FILE)
