"""The modules in a code fingerprint, and the layering of the package's imports."""

import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from icoterra.pipeline.code_hashes import _PLUMBING, PACKAGE, fingerprint_code, iter_imported_files

FILES = {
    "model.py": "import helpers.blocks\nfrom icoterra.nn import SphereConv\n\n\ndef build():\n    return 1\n",
    "helpers/__init__.py": "",
    "helpers/blocks.py": "def block():\n    from . import sizes\n",
    "helpers/sizes.py": "WIDTH = 1\n",
    "unused.py": "WIDTH = 1\n",
}


@pytest.mark.parametrize(
    ("file", "old", "new", "changes_hash"),
    [
        ("model.py", "    return 1", '    """Words."""\n    return (1)  # more words', False),
        ("model.py", "return 1", "return 1.0", True),
        ("model.py", "return 1", "return True", True),
        ("helpers/sizes.py", "1", "2", True),
        ("helpers/__init__.py", "", "SEED = 2", True),
        ("unused.py", "1", "2", False),
    ],
)
def test_only_semantic_changes_in_imported_code_change_the_hash(tmp_path, monkeypatch, file, old, new, changes_hash):
    monkeypatch.chdir(tmp_path)
    Path("helpers").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)
    before = fingerprint_code([Path("model.py")])["code"]
    assert {"model.py", "icoterra/nn/convolution.py", "icoterra/grid/topology.py"} <= set(before)
    assert not any("networks" in name for name in before)
    Path(file).write_text(FILES[file].replace(old, new))
    assert (fingerprint_code([Path("model.py")])["code"] != before) == changes_hash


def test_every_excluded_module_exists():
    assert [file for file in _PLUMBING if not file.is_file()] == []


def list_stage_code(name):
    return list(fingerprint_code([PACKAGE / f"pipeline/stages/{name}.py"])["code"])


def test_report_depends_on_its_templates():
    assert "icoterra/report/templates/page.html" in list_stage_code("report")


def test_training_does_not_depend_on_reporting_analysis_or_tracking():
    packages = ("report", "climate", "experiments/analysis", "pipeline/tracking")
    assert all((PACKAGE / package).is_dir() for package in packages)
    prefixes = tuple(f"icoterra/{package}/" for package in packages)
    dependencies = [name for name in list_stage_code("train") if name.startswith(prefixes)]
    assert dependencies == []


def test_imports_follow_the_layers_and_have_no_cycle():
    layers = ["grid", "io", "fields", "nn", "training", "climate", "experiments", "report", "pipeline", "cli"]
    graph = {file: set(iter_imported_files(file)) for file in PACKAGE.rglob("*.py") if file != PACKAGE / "__init__.py"}
    TopologicalSorter(graph).prepare()

    def get_layer(file):
        return -1 if file.parent == PACKAGE else layers.index(file.relative_to(PACKAGE).parts[0])

    upward_imports = [
        (file, imported) for file in graph for imported in graph[file] if get_layer(imported) > get_layer(file)
    ]
    assert upward_imports == []


def test_grids_layers_and_training_need_only_the_libraries_of_a_bare_gpu_machine():
    program = "import sys, icoterra.nn, icoterra.training.loop; icoterra.Grid('isea', 2).metrics(); print(*sys.modules)"
    loaded_modules = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"xarray", "pydantic", "sklearn", "matplotlib", "mlflow", "optuna", "PIL"} & set(loaded_modules)
