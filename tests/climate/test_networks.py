import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score, cohen_kappa_score

from icoterra import InputError
from icoterra.climate.data.planet import TEMPERATURE_THRESHOLDS, WATER_THRESHOLDS
from icoterra.climate.models.baselines import fit_koppen, fit_trees
from icoterra.climate.models.metrics import compute_cover_metrics, validate_cover
from icoterra.climate.models.networks import ClimateNetwork
from icoterra.climate.models.seasonal_pooling import SeasonalPooling
from icoterra.climate.models.training import CoverTrainingModule
from icoterra.training.loop import Trainer


def test_article_network_has_the_published_thresholds_sizes_and_rate_factors(models, samples):
    network = ClimateNetwork(models("article"))
    normals = samples.normals[:7]
    tmp, pre, pet = torch.tensor(normals).unbind(1)
    expected_rows = [(tmp + 18) / 4, (pre - 10) / 10, (pet - 10) / 10, tmp / 4, (pre - 40) / 20, (pet - 40) / 20]
    expected_rows += [(tmp - 10) / 4, (pre - 100) / 30, (pet - 100) / 30, (tmp - 22) / 4]
    torch.testing.assert_close(network.encoder[0](torch.tensor(normals)), torch.stack(expected_rows, 1).tanh())
    assert [network.predict(normals, layer).shape[1] for layer in ("climate", "biome", "cover")] == [512, 256, 14]
    groups = CoverTrainingModule(network.settings, samples).get_parameter_groups(network)
    assert [group.get("factor", 1) for group in groups] == [30, 200, 1]


def test_unknown_layer_is_rejected(models):
    with pytest.raises(InputError, match="layer must be one of climate, biome, cover; got 'hidden'"):
        ClimateNetwork(models("article")).predict(np.zeros((1, 3, 12)), "hidden")


@pytest.mark.parametrize("is_training", [True, False])
def test_seasonal_pooling_matches_its_reference_in_outputs_gradients_and_statistics(is_training):
    torch.manual_seed(0)
    layer = SeasonalPooling(10, 6).double().train(is_training)
    for parameter in layer.norm.parameters():
        torch.nn.init.normal_(parameter)
    reference = copy.deepcopy(layer)
    inputs = torch.randn(9, 10, 12).double().tanh()
    inputs[0] = 1  # all months tie for the maximum

    def run_forward_and_backward(module, forward):
        leaf = inputs.clone().requires_grad_()
        output = forward(leaf)
        output.square().sum().backward()
        gradients = [parameter.grad for parameter in module.parameters()]
        return [output, leaf.grad, *gradients, module.norm.running_mean, module.norm.running_var]

    expected = run_forward_and_backward(reference, reference.forward_reference)
    torch.testing.assert_close(run_forward_and_backward(layer, layer), expected)


def test_predictions_are_invariant_to_shifts_of_the_months(article, models, samples):
    normals = samples.normals[::20]
    ensemble = ClimateNetwork(models("ensemble"))
    for network, shift in ((article, 6), (article, 1), (ensemble, 6)):
        shifted_normals = np.roll(normals, shift, axis=2)
        np.testing.assert_allclose(network.predict(shifted_normals), network.predict(normals), atol=1e-5)


def test_training_moves_thresholds_towards_those_of_the_synthetic_planet(article, models):
    settings = models("article")
    initial = np.array([*settings.temperature.thresholds, *settings.water.thresholds])
    learned = np.array([value for name, value in article.get_named_thresholds().items() if "threshold" in name])
    expected = np.array([*TEMPERATURE_THRESHOLDS, *WATER_THRESHOLDS])
    error_ratios = np.abs(learned - expected) / np.abs(initial - expected)
    assert (error_ratios < 1).sum() >= 6
    assert error_ratios.mean() < 0.9


def test_trees_and_network_outperform_koppen_on_held_out_blocks(article, samples):
    training, _, test = samples.split(0)

    def compute_accuracy(predict):
        return compute_cover_metrics(predict(test.normals), test)["accuracy"]

    assert 0.3 < compute_accuracy(fit_koppen(training, seed=0)) < 0.7
    assert compute_accuracy(fit_trees(training, seed=0, trees=10, leaf_size=1, feature_share=0.3)) > 0.85
    assert compute_accuracy(article.predict) > 0.85


@pytest.mark.parametrize("name", ["article", "gru", "lstm", "ensemble"])
@pytest.mark.slow
def test_network_trains_resumes_and_reloads(name, models, samples, tmp_path, monkeypatch):
    settings = models(name, epochs=3, batch_size=64)
    training, validation, _ = samples[::12].split(0)
    uninterrupted, history = Trainer(CoverTrainingModule(settings, training, validation), 0).run()
    assert history[-1]["val_loss"] < history[0]["val_loss"]
    uninterrupted.save(tmp_path / "network.safetensors")
    loaded = ClimateNetwork.load(tmp_path / "network.safetensors")

    monkeypatch.setenv("ICOTERRA_CHECKPOINT_SECONDS", "0")
    permuted_validation = replace(validation, cover=validation.cover[::-1])  # must not affect the weights
    state = None
    for epoch_count in (1, 2, 3):
        trainer = Trainer(CoverTrainingModule(settings, training, permuted_validation), 0)
        checkpoint = trainer.run_until_checkpoint(state)
        assert len(checkpoint.history) == epoch_count
        state = checkpoint.state
    resumed = trainer.load_best_network(state)
    np.testing.assert_array_equal(resumed.predict(validation.normals), loaded.predict(validation.normals))


def test_divergence_raises_an_error(models, samples):
    with pytest.raises(InputError, match="NaN"):
        Trainer(CoverTrainingModule(models("article", learning_rate=1e30), samples[::8]), 0).run()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([1] + [0] * 12, r"shape \(1, 14\); got \(1, 13\)"),
        ([1.5, -0.5] + [0] * 12, "at least 0; got -0.5"),
        ([np.nan] * 14, "at least 0; got nan"),
        ([0.5] * 14, "sum to 1 in each row; got 7"),
    ],
)
def test_invalid_cover_is_rejected(samples, row, message):
    with pytest.raises(InputError, match=f"my_model must return .*{message}"):
        validate_cover([row], samples[:1], "my_model")


def test_metrics_match_torch_and_scikit_learn(samples):
    predicted = 0.3 * samples.cover + 0.7 * np.random.default_rng(0).dirichlet(np.full(14, 0.3), len(samples))
    predicted = (predicted + 0.001) / 1.014
    metrics = compute_cover_metrics(predicted, samples)
    loss = torch.nn.functional.binary_cross_entropy(torch.tensor(predicted), torch.tensor(samples.cover).double())
    assert metrics["loss"] == pytest.approx(loss.item())
    classes = samples.cover.argmax(1), predicted.argmax(1)
    for suffix, weights in (("", None), ("_by_area", np.cos(np.radians(samples.lat)))):
        assert metrics[f"accuracy{suffix}"] == pytest.approx(accuracy_score(*classes, sample_weight=weights))
        assert metrics[f"kappa{suffix}"] == pytest.approx(cohen_kappa_score(*classes, sample_weight=weights))
