"""Running an experiment in this process."""

from icoterra.experiments.results import EvaluationResult
from icoterra.experiments.runner import Experiment, evaluate_experiment, train_experiment


def train_and_evaluate(experiment: Experiment) -> EvaluationResult:
    training, networks = train_experiment(experiment)
    return evaluate_experiment(experiment, training.runs, [network.state_dict() for network in networks])
