"""The files of a new project."""

import subprocess
from pathlib import Path

from icoterra.errors import InputError, format_truncated_list
from icoterra.files import write_atomically

_PACKAGE = Path(__file__).parents[1]
# Paths in the repository's root. A wheel contains them in icoterra/project, as pyproject.toml specifies.
FILES = (
    "params.yaml",
    "dvc.yaml",
    "data",
    "data.dvc",
    ".gitignore",
    ".dvcignore",
    ".dvc/config",
    ".dvc/.gitignore",
    "mlruns/README.md",
)


def get_template_directory() -> Path:
    """Return the directory that contains `FILES`: package data in a wheel, or the root of a source checkout."""
    package_data = _PACKAGE / "project"
    return package_data if package_data.is_dir() else _PACKAGE.parents[1]


def read_template_files() -> dict[Path, str]:
    """Return the text of each template file, by its path relative to a project's root."""
    root = get_template_directory()
    files = [file for name in FILES for file in [root / name, *(root / name).glob("*")] if file.is_file()]
    return {file.relative_to(root): file.read_text("utf-8") for file in files}


def init_project(directory: Path) -> None:
    """Write the template files to `directory`, and create a Git repository unless it is inside one."""
    contents = {directory / name: text for name, text in read_template_files().items()}
    if existing_paths := [path.relative_to(directory) for path in contents if path.exists() or path.is_symlink()]:
        raise InputError(
            f"{directory} already has {format_truncated_list(existing_paths)}. "
            "Nothing was changed; choose another directory."
        )
    directory.mkdir(parents=True, exist_ok=True)
    if subprocess.run(["git", "rev-parse"], cwd=directory, capture_output=True).returncode:
        subprocess.run(["git", "init", "--quiet"], cwd=directory, check=True)
    for path, text in contents.items():
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(text, "utf-8")
