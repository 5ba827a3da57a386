"""Each job has one home in the source."""

import ast
import re
from pathlib import Path

import pytest

import icoterra
from icoterra.registry import BUILT_IN_COMPONENTS

PACKAGE = Path(icoterra.__file__).parent


@pytest.fixture(scope="module")
def nodes():
    """Every syntax node of the package, with the path of its module."""
    return [
        (file.relative_to(PACKAGE).as_posix(), node)
        for file in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
    ]


def test_only_the_layout_spells_a_path_under_build(nodes):
    modules = {
        module
        for module, node in nodes
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and re.fullmatch(r"build(/\S*)?", node.value)
    }
    assert modules == {"pipeline/layout.py"}


def test_nothing_branches_on_the_name_of_a_task(nodes):
    comparisons = [(module, ast.unparse(node)) for module, node in nodes if isinstance(node, ast.Compare)]
    pattern = rf"task\w*('\])? (==|!=|in|not in) .*'({'|'.join(BUILT_IN_COMPONENTS['task'])})'"
    assert re.search(pattern, "plan['task'] == 'images'")
    assert [(module, text) for module, text in comparisons if re.search(pattern, text)] == []


def test_only_tracking_reads_run_records(nodes):
    modules = {module for module, node in nodes if isinstance(node, ast.Name) and node.id == "read_runs"}
    assert {module for module in modules if not module.startswith("pipeline/tracking/")} == {"pipeline/stages/track.py"}
