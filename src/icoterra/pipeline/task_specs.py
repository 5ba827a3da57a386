"""The declarations of the tasks in params.yaml, cached so that an idle `dvc repro` does not import torch."""

import json
from pathlib import Path

from icoterra.experiments.tasks.spec import TaskSpec, get_task_spec
from icoterra.files import read_checksummed, write_checksummed
from icoterra.pipeline.code_hashes import find_module_file, fingerprint_code
from icoterra.pipeline.data_hashes import get_project_root, hash_json
from icoterra.registry import ComponentKind, load_component, resolve_import_path


def find_source_file(kind: ComponentKind, name: str) -> Path:
    location, _ = resolve_import_path(kind, name)
    return location if isinstance(location, Path) else find_module_file(location) or Path(location)


def load_task_spec(task: str) -> TaskSpec:
    """Return the declaration of the task named `task`. It is imported only if its code has changed."""
    code = fingerprint_code([find_source_file("task", task)])
    cache_file = get_project_root() / ".work/task_specs" / hash_json([task, code])
    content = read_checksummed(cache_file)
    if content is None:
        content = json.dumps(get_task_spec(load_component("task", task)).to_json()).encode()
        write_checksummed(cache_file, content)
    return TaskSpec.from_json(json.loads(content))
