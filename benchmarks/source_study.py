"""The grid study at its own size: three projections, five folds and every viewpoint at level 5.

PYTHONPATH=src python benchmarks/source_study.py UCMerced_LandUse.zip DIRECTORY

It needs only torch, NumPy, SciPy, pandas, xarray, scikit-learn, Pillow and safetensors. Each call stops after
`--minutes` with exit status 3, and the next call resumes from DIRECTORY. Calls with different `--grids` can run at the
same time. The call that finds all three grids finished prints the comparison with the published figures.
"""

import argparse
import io
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from icoterra import Grid
from icoterra.experiments.analysis.features import build_feature_tables
from icoterra.experiments.analysis.forest import TreeParameters
from icoterra.experiments.analysis.ranking import rank_grids
from icoterra.experiments.analysis.result import ForestConfig
from icoterra.experiments.analysis.weights import ForestSettings, analyse_table
from icoterra.experiments.config import ExperimentConfig
from icoterra.experiments.results import EvaluationResult
from icoterra.experiments.runner import Experiment, evaluate_experiment, train_experiment
from icoterra.files import read_checksummed, read_json, write_checksummed, write_json
from icoterra.training.config import TrainingConfig

UNFINISHED_STATUS = 3
PUBLISHED_ACCURACY = {  # Table 2, in percent, by fold
    "fuller": (87.90, 88.27, 88.07, 88.71, 90.71),
    "isea": (87.81, 88.67, 89.62, 88.47, 90.58),
    "gnomonic": (88.95, 88.75, 89.18, 90.81, 89.62),
}
PUBLISHED_FOREST = {"r2_train": 0.82, "r2_random": 0.80, "cwm": 0.47, "dis": 0.29, "zsc": 0.13, "angle": 0.11}  # Fuller
# Appendix B.1, as in the preset `paper-grids`.
TRAINING = TrainingConfig(
    optimizer="adam",
    schedule="cosine",
    learning_rate=0.001,
    final_learning_rate=0.00001,
    weight_decay=0.0001,
    batch_size=200,
    epochs=195,
    patience=30,
)
BLOCKS = (2, 2, 2, 2)
FOREST = ForestConfig(
    features="view_quality", response="accuracy", min_correlation=0.4, trees=100, trials=1, repeats=20, seed=0, fov=100
)


class DeadlineError(Exception):
    """This call's time is over, and its work is saved."""


def parse_arguments(command_line):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path, help="a directory or archive with one directory for each class")
    parser.add_argument("directory", type=Path, help="for checkpoints and results")
    parser.add_argument("--minutes", type=float, default=9, help="stop at the first checkpoint after this time")
    parser.add_argument("--grids", nargs="+", choices=PUBLISHED_ACCURACY, default=list(PUBLISHED_ACCURACY))
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    size = parser.add_argument_group("a smaller study, for trying the script")
    size.add_argument("--level", type=int, default=5)
    size.add_argument("--width", type=int, default=64)
    size.add_argument("--epochs", type=int, default=TRAINING.epochs)
    size.add_argument("--folds", type=int, default=5, choices=range(1, 6))
    size.add_argument("--shared-views", type=int, default=128)
    return parser.parse_args(command_line)


def check_settings(arguments):
    """Refuse to mix the results of different settings in one directory."""
    settings = {name: str(value) for name, value in vars(arguments).items()}
    for name in ("directory", "minutes", "grids"):
        del settings[name]
    file = arguments.directory / "settings.json"
    if not file.exists():
        write_json(file, settings)
    elif read_json(file) != settings:
        sys.exit(f"{arguments.directory} holds a study with the settings {read_json(file)}; got {settings}.")


def create_experiment(arguments, grid_name, fold):
    config = ExperimentConfig(  # `create_config` would need pydantic
        task="images",
        task_options={"data": arguments.images, "stride": 1, "shared_views": arguments.shared_views},
        network="scnn",
        network_options={"width": arguments.width, "blocks": BLOCKS[: arguments.level]},
        training=replace(TRAINING, epochs=arguments.epochs, precision=arguments.precision),
        folds=(fold,),
        seeds=(0,),
    )
    return Experiment(config, Grid(grid_name, arguments.level))


def check_deadline(deadline):
    if time.monotonic() > deadline:
        raise DeadlineError


def train_with_checkpoints(directory, deadline, runs, advance):
    """The runner's training executor, for one run."""
    file = directory / "checkpoint.pt"
    state = read_checksummed(file)
    while True:
        checkpoint = advance((0, state))
        if checkpoint.state != state:
            state = checkpoint.state
            write_checksummed(file, state)
            print(f"{directory.name}: epoch {len(checkpoint.history)}, {checkpoint.history[-1]}", flush=True)
            check_deadline(deadline)
        if checkpoint.finished:
            return [checkpoint]


def evaluate_with_checkpoints(directory, deadline, evaluate, shards):
    """The runner's evaluation executor."""
    for index, shard in enumerate(shards):
        file = directory / "shards" / f"{index}.npz"
        content = read_checksummed(file)
        if content is None:
            buffer = io.BytesIO()
            np.savez(buffer, **evaluate(shard))
            content = buffer.getvalue()
            write_checksummed(file, content)
            check_deadline(deadline)
        yield dict(np.load(io.BytesIO(content)))


def get_run_directory(arguments, grid_name, fold):
    return arguments.directory / f"{grid_name}-fold-{fold}"


def is_finished(directory):
    return (directory / "finished").exists()


def run_fold(experiment, directory, deadline):
    start = time.monotonic()
    training, networks = train_experiment(experiment, partial(train_with_checkpoints, directory, deadline))
    training.save(directory)
    training_end = time.monotonic()
    weights = [network.state_dict() for network in networks]
    result = evaluate_experiment(
        experiment, training.runs, weights, partial(evaluate_with_checkpoints, directory, deadline)
    )
    result.save(directory)
    (directory / "finished").touch()
    seconds = f"{training_end - start:.0f} s of training and {time.monotonic() - training_end:.0f} s of testing"
    print(f"{directory.name}: test accuracy {result.metrics['test_accuracy']:.2%}, {seconds} in this call", flush=True)


def merge_folds(results):
    """Return one grid's result, with a run for each fold and the mean of their maps."""
    columns = ["accuracy", "probability", "error"]
    means = sum(result.table[columns] for result in results) / len(results)
    return replace(
        results[0],
        folds=np.concatenate([result.folds for result in results]),
        errors=np.concatenate([result.errors for result in results]),
        table=results[0].table.assign(**means),
        extra_metrics={},
        sample_metrics={},
        arrays={},
    )


def tabulate_accuracy(evaluations):
    rows = {}
    for name, evaluation in evaluations.items():
        rows[name, "ours"] = pd.Series(100 * (1 - evaluation.errors.mean(axis=1)))
        rows[name, "published"] = pd.Series(PUBLISHED_ACCURACY[name])
    table = pd.DataFrame(rows).T.rename(columns=lambda fold: f"fold {fold + 1}")
    return table.assign(mean=table.mean(axis=1))


def analyse_sweep(grid, evaluation):
    """The forest has the default parameters, since tuning needs Optuna."""
    config = replace(FOREST, stages=len(BLOCKS[: grid.level]))
    table = build_feature_tables(grid, evaluation.table, config).variants["paper"]
    settings = ForestSettings(config.min_correlation, config.trees, config.repeats, config.seed)
    return analyse_table(table, config.response, settings, lambda _: TreeParameters(), ["seam"]).summary


def tabulate_forests(summaries):
    rows = {"fuller, published": PUBLISHED_FOREST}
    for name, summary in summaries.items():
        row = {key: summary.get(key) for key in ("r2_train", "r2_random", "r2_blocked", "r2_position")}
        rows[f"{name}, ours"] = row | {family: weight["value"] for family, weight in summary["weights"].items()}
    return pd.DataFrame(rows, dtype=float).T


def report_study(arguments):
    """Print Table 2, R² and the weights beside the published ones, and save them in the directory."""
    evaluations = {}
    for name in PUBLISHED_ACCURACY:
        directories = [get_run_directory(arguments, name, fold) for fold in range(arguments.folds)]
        evaluations[name] = merge_folds([EvaluationResult.load(directory) for directory in directories])
    summaries = {name: analyse_sweep(Grid(name, arguments.level), result) for name, result in evaluations.items()}
    accuracy = tabulate_accuracy(evaluations)
    forests = tabulate_forests(summaries)
    accuracy.to_csv(arguments.directory / "table-2.csv")
    forests.to_csv(arguments.directory / "forests.csv")
    print(f"\nTest accuracy (%)\n{accuracy.to_string(float_format='{:.2f}'.format, na_rep='–')}")
    print(rank_grids(evaluations)["verdict"])
    print(f"\nR² and weights\n{forests.to_string(float_format='{:.2f}'.format, na_rep='–')}")
    for name, summary in summaries.items():
        print(f"{name}: {summary['verdict']}")


def main(command_line=None):
    arguments = parse_arguments(command_line)
    deadline = time.monotonic() + 60 * arguments.minutes
    check_settings(arguments)
    try:
        for fold in range(arguments.folds):
            for name in arguments.grids:
                directory = get_run_directory(arguments, name, fold)
                if not is_finished(directory):
                    run_fold(create_experiment(arguments, name, fold), directory, deadline)
    except DeadlineError:
        print("The time of this call is over. Run the same command again to resume.")
        return UNFINISHED_STATUS
    last_directories = [get_run_directory(arguments, name, arguments.folds - 1) for name in PUBLISHED_ACCURACY]
    if all(map(is_finished, last_directories)):
        report_study(arguments)
    return 0


if __name__ == "__main__":
    sys.exit(main())
