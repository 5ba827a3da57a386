"""The recording of results, and static checks of the other scripts in benchmarks/, which are too slow to run here."""

import ast
import json
import runpy
from functools import cache
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

BENCHMARK_DIRECTORY = Path(__file__).parents[1] / "benchmarks"
SCRIPTS = sorted(BENCHMARK_DIRECTORY.rglob("*.py"))


@cache
def parse_script(path):
    return ast.parse(path.read_text("utf-8"))


def list_imports(path):
    """Return (module, name) for each import, in functions too. The name is None for `import module`."""
    imports = []
    for node in ast.walk(parse_script(path)):
        if isinstance(node, ast.Import):
            imports += [(alias.name, None) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports += [(node.module, alias.name) for alias in node.names]
    return imports


def list_top_level_names(path):
    names = set()
    for statement in parse_script(path).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            names.add(statement.name)
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            name_nodes = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
            names |= {node.id for node in name_nodes if isinstance(node.ctx, ast.Store)}
    return names


def is_importable(module_name, name):
    module = import_module(module_name)
    if name is None or hasattr(module, name):
        return True
    return hasattr(module, "__path__") and find_spec(f"{module_name}.{name}") is not None


def test_imports_among_benchmarks_have_no_cycle():
    graph = {path.stem: {module for module, _ in list_imports(path)} for path in SCRIPTS}
    assert "twelve_results" in graph["twelve_grids"]  # an import inside a function
    TopologicalSorter(graph).prepare()  # raises CycleError


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.stem)
def test_names_imported_from_icoterra_exist(path):
    imports = [(module, name) for module, name in list_imports(path) if module.partition(".")[0] == "icoterra"]
    assert [(module, name) for module, name in imports if not is_importable(module, name)] == []


def test_names_imported_from_other_benchmarks_exist():
    names_by_module = {path.stem: list_top_level_names(path) for path in BENCHMARK_DIRECTORY.glob("*.py")}
    missing = [
        (path.name, module, name)
        for path in SCRIPTS
        for module, name in list_imports(path)
        if module in names_by_module and name is not None and name not in names_by_module[module]
    ]
    assert missing == []


def test_each_stored_section_is_recorded_by_a_benchmark():
    stored_titles = json.loads((BENCHMARK_DIRECTORY.parent / "docs/results.json").read_bytes())["sections"]
    strings = {
        node.value for path in SCRIPTS for node in ast.walk(parse_script(path)) if isinstance(node, ast.Constant)
    }
    assert set(stored_titles) - strings == set()


@pytest.fixture
def results_module(tmp_path):
    """The globals of a copy of results.py, which writes under `tmp_path`."""
    (tmp_path / "docs").mkdir()
    script = tmp_path / "benchmarks/results.py"
    script.parent.mkdir()
    script.write_bytes((BENCHMARK_DIRECTORY / "results.py").read_bytes())
    return runpy.run_path(str(script))


def test_recording_replaces_a_section_and_groups_it_by_question(results_module):
    record_section = results_module["record_section"]
    record_section("Speed: first", "command", {"old_seconds": 1}, "Old text.")
    record_section("Speed: second", "command", {"other_seconds": 2}, "Other text.")
    record_section("Grids: third", "command", {}, "Grid text.")
    record_section("Speed: first", "command", {"new_seconds": 3}, "New text.")
    results = json.loads(results_module["RESULTS_FILE"].read_bytes())
    assert {name: results[name] for name in results["provenance"]} == {"new_seconds": 3, "other_seconds": 2}
    assert "old_seconds" not in results
    lines = results_module["PAGE_FILE"].read_text("utf-8").splitlines()
    assert [line for line in lines if line.endswith("text.")] == ["Grid text.", "New text.", "Other text."]


def test_a_title_without_a_topic_is_refused_before_any_file_is_written(results_module):
    with pytest.raises(ValueError, match="got 'Timing: first'"):
        results_module["record_section"]("Timing: first", "command", {}, "Text.")
    assert not results_module["RESULTS_FILE"].exists()


def test_a_model_is_beaten_only_if_the_interval_of_the_difference_excludes_zero(results_module):
    pairs = [("a", "b", -0.1), ("a", "c", 0.2), ("b", "c", 0.1)]
    ranking = {"differences": [{"first": first, "second": second, "low": low} for first, second, low in pairs]}
    assert [results_module["format_better_models"](ranking, name) for name in "abc"] == ["–", "–", "a, b"]
