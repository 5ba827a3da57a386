"""The `icoterra` command."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

__all__ = ["main"]


def main() -> None:
    """Run the command line. A stage is first offered to the paths that need no imports of its own."""
    if sys.argv[1:2] == ["stage"] and len(sys.argv) > 2:
        _dispatch_stage(sys.argv[2:])
    import_module("icoterra.cli.app").main()


def _dispatch_stage(arguments: Sequence[str]) -> None:
    """Exit if the stage is disabled. Otherwise, return in the process that is to run it."""
    from icoterra.errors import InputError
    from icoterra.pipeline.disabled_stages import complete_if_disabled

    with suppress(InputError, OSError):  # the stage itself then reports the error
        if complete_if_disabled(*arguments[:2]):
            sys.exit(0)

    from icoterra.pipeline.preload import preload_upcoming_stages
    from icoterra.pipeline.stage_server import Preloader, delegate_to_server

    delegate_to_server(Preloader(_preload_command, preload_upcoming_stages()))


def _preload_command(arguments: Sequence[str]) -> None:
    from icoterra.pipeline.preload import preload_stage

    import_module("icoterra.cli.app")
    preload_stage(arguments[1])
