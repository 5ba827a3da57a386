"""The effect of bfloat16 on accuracy: the demo's five folds, trained and tested in each precision."""

from dataclasses import replace
from functools import partial

import numpy as np
from evaluation import train_and_evaluate
from results import Metrics, format_interval

from icoterra import Grid
from icoterra.experiments.analysis.comparison import compute_crossed_interval
from icoterra.experiments.config import ExperimentConfig
from icoterra.experiments.runner import Experiment
from icoterra.experiments.tasks.images.split_set import SplitImages
from icoterra.experiments.tasks.images.splits import split_images
from icoterra.io.images import load_digit_images
from icoterra.pipeline.executor import run_tasks
from icoterra.training.config import Precision, TrainingConfig

DEMO_TRAINING = TrainingConfig(epochs=4, batch_size=32, learning_rate=0.02, final_learning_rate=1e-5, weight_decay=0.05)
PRECISIONS: tuple[Precision, ...] = ("bfloat16", "float32")


def compute_accuracies(data: SplitImages, job: tuple[Precision, int]) -> np.ndarray:
    """Return the fraction of each test image's views that are classified correctly."""
    precision, fold = job
    config = ExperimentConfig(
        task="images",
        task_options={"data": data, "label_smoothing": 0.1, "stride": 8, "shared_views": 4},
        network="scnn",
        network_options={},
        training=replace(DEMO_TRAINING, precision=precision),
        folds=(fold,),
        seeds=(0,),
    )
    return 1 - train_and_evaluate(Experiment(config, Grid("fuller", 3))).errors[0]


def run_benchmark() -> tuple[Metrics, str]:
    images = load_digit_images(32)
    split = split_images(images, 5, 0)
    data = SplitImages(images, split["fold"].to_numpy(), split["group"].to_numpy())
    jobs = [(precision, fold) for precision in PRECISIONS for fold in range(5)]
    bfloat16, float32 = np.split(np.array(run_tasks(partial(compute_accuracies, data), jobs, local=True)), 2)
    change = compute_crossed_interval(bfloat16 - float32, split.query("fold < 0")["group"].to_numpy())
    text = f"""
On the demo's digits, five folds trained and tested in bfloat16 reach {bfloat16.mean():.1%}, and in float32 {float32.mean():.1%}.
The paired difference is {format_interval(change)} points. Larger networks were not compared.
"""
    return {"bfloat16_accuracy_change": change["value"]}, text
