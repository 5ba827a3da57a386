"""Detects that the modules of a long-lived process no longer match their files."""

import os
import sys
import time
from types import ModuleType

_IMPORT_SUFFIXES = (".py", ".pth", ".dist-info")  # a new entry with one of these can change what an import finds
_INITIAL_SEARCH_PATH = tuple(sys.path)  # some libraries add to it


class LoadedCode:
    """Create it before the imports that it is to watch."""

    def __init__(self) -> None:
        self._start_time_ns = time.time_ns()
        self._search_path_entries = _list_search_path_entries()
        self._metadata_by_file: dict[str, tuple[int, int, int]] = {}

    def is_current(self) -> bool:
        """Return whether a new process would import the same code."""
        for file in _list_module_files():
            try:
                status = os.stat(file)  # noqa: PTH116 (there are ten thousand files, and `Path` doubles the time)
            except OSError:
                if file in self._metadata_by_file:
                    return False
                continue  # a generated module, or one in an archive
            metadata = (status.st_ino, status.st_size, status.st_ctime_ns)
            is_modified = self._metadata_by_file.setdefault(file, metadata) != metadata
            may_postdate_import = status.st_ctime_ns >= self._start_time_ns
            if is_modified or may_postdate_import:
                return False
        return self._search_path_entries == _list_search_path_entries()


def _list_module_files() -> list[str]:
    modules = [module for module in list(sys.modules.values()) if issubclass(type(module), ModuleType)]
    # `getattr` would trigger the import behind a lazy module.
    namespaces = (object.__getattribute__(module, "__dict__") for module in modules)
    return [file for namespace in namespaces if isinstance(file := namespace.get("__file__"), str)]


def _list_search_path_entries() -> list[list[str]]:
    directories = filter(os.path.isdir, _INITIAL_SEARCH_PATH)
    return [sorted(name for name in os.listdir(path) if name.endswith(_IMPORT_SUFFIXES)) for path in directories]  # noqa: PTH208
