from functools import partial

import pandas as pd

from icoterra.climate.models.networks import ClimateNetwork
from icoterra.climate.study import get_model_file
from icoterra.climate.types.comparison import compare_methods
from icoterra.files import write_atomically
from icoterra.pipeline.climate_data import load_samples
from icoterra.pipeline.executor import run_with_progress
from icoterra.pipeline.layout import get_climate_directory
from icoterra.pipeline.stage import Stage


def run(stage: Stage) -> None:
    params = stage.params
    samples = load_samples(complete=False).select_latest_period()
    tasks = []
    for fold in params.climate.folds:
        network = ClimateNetwork.load(get_model_file(get_climate_directory(stage.item), fold))
        tasks.append(partial(compare_methods, network, samples, fold, params.types.counts, params.climate.seed))
    tables = run_with_progress(f"{stage.item} types", tasks)
    with write_atomically(stage.output_path) as temporary_path:
        pd.concat(tables).to_csv(temporary_path, index=False)
