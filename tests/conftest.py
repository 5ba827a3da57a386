import gc
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from icoterra.climate.data.planet import generate_planet_cover, generate_planet_normals
from icoterra.climate.data.samples import build_samples
from icoterra.climate.models.settings import parse_network_settings
from icoterra.climate.models.training import CoverTrainingModule
from icoterra.climate.types.fitting import fit_classifier
from icoterra.memory import configure_malloc
from icoterra.pipeline.yaml_io import read_yaml
from icoterra.training.loop import Trainer

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def real_data():
    """The directory of real data and reference values, which is not part of the repository."""
    directory = os.environ.get("ICOTERRA_TEST_DATA")
    if not directory:
        pytest.skip("ICOTERRA_TEST_DATA is not set")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def cases():
    """The directory of small files with synthetic values in the layouts of real products and public bug reports."""
    return ROOT / "tests/cases"


@pytest.fixture(scope="session")
def models():
    """A function that returns the settings of a climate network in params.yaml, with overrides."""
    entries = read_yaml(ROOT / "params.yaml")["climate_models"]
    return lambda name, **overrides: parse_network_settings(entries[name] | overrides)


@pytest.fixture(scope="session")
def planet():
    normals = generate_planet_normals([2000])
    return normals, generate_planet_cover(normals)


@pytest.fixture(scope="session")
def samples(planet):
    return build_samples(*planet)


@pytest.fixture(scope="session")
def article(models, samples):
    """Van's network after training on the demo planet, with fold 0 held out."""
    return Trainer(CoverTrainingModule(models("article", epochs=20), samples.split(0)[0]), 0).run()[0]


@pytest.fixture(scope="session")
def classifier(article, samples):
    return fit_classifier(
        article, samples.split(0)[0], "joint", "kmeans", [12, 5], noise_epochs=1, pet_epochs=4, seed=0
    )


@pytest.fixture(scope="session")
def flat_resnet():
    """A function that writes and returns random weights for a flat ResNet (width 4, blocks [2, 1]; timm's names)."""

    def write_weights(path, bottleneck):
        torch.manual_seed(0)
        weights = {}
        channels = 4

        def add_conv_norm(convolution, norm, in_channels, out_channels, kernel_size):
            kernel = torch.randn(out_channels, in_channels, kernel_size, kernel_size)
            weights[f"{convolution}.weight"] = kernel / kernel_size / in_channels**0.5
            for parameter, offset in {"weight": 0.5, "bias": 0, "running_mean": 0, "running_var": 0.5}.items():
                weights[f"{norm}.{parameter}"] = torch.rand(out_channels) + offset

        add_conv_norm("conv1", "bn1", 3, 4, 7)
        for name, width in (("layer1.0", 4), ("layer1.1", 4), ("layer2.0", 8)):
            if bottleneck:
                shapes = [(channels, width, 1), (width, width, 3), (width, 4 * width, 1)]
            else:
                shapes = [(channels, width, 3), (width, width, 3)]
            for index, shape in enumerate(shapes, 1):
                add_conv_norm(f"{name}.conv{index}", f"{name}.bn{index}", *shape)
            if channels != shapes[-1][1]:
                add_conv_norm(f"{name}.downsample.0", f"{name}.downsample.1", channels, shapes[-1][1], 1)
            channels = shapes[-1][1]
        save_file(weights, path)
        return weights

    return write_weights


@pytest.fixture
def cli(monkeypatch, capsys):
    """A function that runs `icoterra` in this process, and returns its exit status, stdout and stderr."""
    from icoterra.cli import main

    def run_command(*arguments):
        monkeypatch.setattr("sys.argv", ["icoterra", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        configure_malloc()  # main() lowers the thresholds
        stdout, stderr = capsys.readouterr()
        code = exit_info.value.code
        return (1, stdout, stderr + code) if isinstance(code, str) else (code, stdout, stderr)

    return run_command


@pytest.fixture(scope="session")
def examples():
    """A function that writes the files of docs/experiments.md into a directory, with synthetic panoramas."""

    def write_examples(directory):
        manual = (ROOT / "docs/experiments.md").read_text("utf-8")
        for name, code in re.findall(r"(?s)```python\n# (\w+\.py)\n(.*?)```", manual):
            (directory / name).write_text(code, "utf-8")
        rng = np.random.default_rng(0)
        colours = np.array([[90, 150, 250], [60, 120, 40], [150, 80, 70]])
        for index in range(30):
            labels = np.zeros((32, 64), np.uint8)
            labels[rng.integers(14, 19) :] = 1
            left = rng.integers(48)
            labels[8:20, left : left + 16] = 2
            photo = (colours[labels] + rng.normal(0, 15, (32, 64, 3))).clip(0, 255).astype(np.uint8)
            labels[-3:] = 255
            for kind, pixels in (("photos", photo), ("labels", labels)):
                (directory / "panoramas" / kind).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(directory / "panoramas" / kind / f"{index}.png")

    return write_examples


@pytest.fixture
def example_directory(examples, tmp_path, monkeypatch):
    """A working directory with the files of `examples`. Their modules are unloaded afterwards."""
    examples(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in ("my_model", "my_task", "my_climate"):
        sys.modules.pop(name, None)


def pytest_configure():
    """Limit the threads of child processes. Threads that spin on a contended core slow a test tenfold."""
    os.environ.update(MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests of each expensive fixture as slow, and group them, so that only one worker builds it."""
    torch.set_num_threads(1)
    configure_malloc()
    gc.set_threshold(200_000)
    for item in items:
        if fixture_name := next((name for name in ("project", "article") if name in item.fixturenames), None):
            item.add_marker(pytest.mark.xdist_group(fixture_name))
            item.add_marker(pytest.mark.slow)
