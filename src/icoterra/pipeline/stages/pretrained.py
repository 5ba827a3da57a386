"""Copy the weights of `data.pretrained`. The built-in source `random` has no weights file."""

import shutil

from icoterra.files import write_atomically
from icoterra.pipeline import layout
from icoterra.pipeline.sources import open_source
from icoterra.pipeline.stage import Stage


def run(stage: Stage) -> None:
    source = open_source(stage.params.data.pretrained, builtins=["random"])
    if not source.builtin:
        with write_atomically(layout.PRETRAINED_FILE) as temporary_path:
            shutil.copyfile(source.get_single_path(), temporary_path)
    source.write_provenance(layout.get_provenance_file("pretrained"))
