"""The experiment that a plan describes, with the inputs that earlier stages made for it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from icoterra.experiments.runner import Experiment
from icoterra.experiments.tasks.images.split_set import SplitImages
from icoterra.grid import Grid
from icoterra.io.images import ImageSet
from icoterra.nn.networks.flat_weights import FlatWeights
from icoterra.pipeline import layout
from icoterra.pipeline.plans import TrainingPlan


def load_experiment(plan: TrainingPlan, grid: Grid, sweep_options: Mapping[str, Any] | None = None) -> Experiment:
    task_options = {**plan.config.task_options, **(sweep_options or {})}
    network_options = dict(plan.config.network_options)
    if plan.task_spec.uses_project_images:
        split = pd.read_csv(layout.SPLIT_FILE)
        images = ImageSet.load(layout.IMAGES_FILE)
        task_options["data"] = SplitImages(images, split["fold"].to_numpy(), split["group"].to_numpy())
    if plan.is_pretrained:
        network_options["pretrained"] = FlatWeights.load(layout.PRETRAINED_FILE)
    return Experiment(replace(plan.config, task_options=task_options, network_options=network_options), grid)
