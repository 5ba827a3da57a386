import tomllib
from pathlib import Path

from icoterra.pipeline.project import FILES

ROOT = Path(__file__).parents[2]


def test_the_wheel_includes_the_project_template_files():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["hatch"]["build"]["targets"]
    assert settings["wheel"]["force-include"] == {name: f"icoterra/project/{name}" for name in FILES}


def test_a_new_project_contains_no_repository_path(cli, tmp_path):
    directory = tmp_path / "my étude"
    assert cli("init", directory)[0] == 0
    assert (directory / "params.yaml").read_bytes() == (ROOT / "params.yaml").read_bytes()
    assert str(ROOT) not in (directory / "dvc.yaml").read_text("utf-8")


def test_existing_files_are_not_overwritten(cli, tmp_path):
    (tmp_path / ".gitignore").write_text("original")
    status, _, stderr = cli("init", tmp_path)
    assert status == 1
    assert "already has .gitignore" in stderr
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(".gitignore", "original")]
