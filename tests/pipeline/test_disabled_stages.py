"""A stage that is switched off."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from icoterra import InputError
from icoterra.pipeline.data_hashes import hash_content
from icoterra.pipeline.disabled_stages import complete_if_disabled
from icoterra.pipeline.project import init_project
from icoterra.pipeline.stage import load_stage, run_stage

DISABLED_STAGES = ("images", "split", "check_grids", "grid isea", "normals", "types article", "globe fuller")


def replace_in_params(old, new):
    file = Path("params.yaml")
    assert old in file.read_text("utf-8")
    file.write_text(file.read_text("utf-8").replace(old, new), "utf-8")


@pytest.fixture(autouse=True)
def disabled_project(tmp_path, monkeypatch):
    init_project(tmp_path)
    monkeypatch.chdir(tmp_path)
    replace_in_params("enabled: true", "enabled: false")
    replace_in_params("experiments: [images, waves]", "experiments: []")
    run_stage("fingerprints")


def test_the_command_writes_the_stages_placeholder_silently_and_imports_no_library():
    for arguments in map(str.split, DISABLED_STAGES):
        assert complete_if_disabled(*arguments)
        output_path = load_stage(*arguments).output_path
        placeholder_hash = hash_content(output_path)
        run_stage(*arguments)
        assert hash_content(output_path) == placeholder_hash
    assert not complete_if_disabled("report")

    command = [sys.executable, "-X", "importtime", "-c", "from icoterra.cli import main; main()", "stage", "classifier"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    lines = process.stderr.splitlines()
    assert process.stdout == ""
    assert all(line.startswith("import time:") for line in lines)
    assert {line.rpartition("|")[2].strip() for line in lines}.isdisjoint({"numpy", "pydantic", "typer", "psutil"})
    assert Path("build/classifier/off").exists()


def test_a_stage_that_has_been_switched_on_is_not_skipped():
    replace_in_params("enabled: false", "enabled: true")
    assert not complete_if_disabled("normals")
    with pytest.raises(InputError, match="dvc repro fingerprints"):
        run_stage("normals")


def test_a_run_with_unchanged_settings_does_not_import_torch():
    shutil.rmtree("build/fingerprints")  # as DVC does before it runs the stage
    code = "import atexit, sys; from icoterra.cli import main; atexit.register(lambda: print('torch' in sys.modules))"
    command = [sys.executable, "-c", f"{code}; main()", "stage", "fingerprints"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "False\n"
