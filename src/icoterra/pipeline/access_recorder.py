"""Tracing of the modules that user code imports and the files that it reads and writes.

Audit events report the files that Python opens. Compiled libraries, such as netCDF4 or GDAL, raise no such events, so
a file also counts as read if it is open, or if its path is a variable, an argument or a literal on an executed line.
"""

import ast
import inspect
import os
import site
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

import psutil

from icoterra.pipeline.code_hashes import PACKAGE

_SYSTEM_DIRECTORIES = ("/dev", "/etc", "/lib", "/proc", "/sys", "/usr", "/System", "/Library", "~/.cache", "~/.config")
_MAX_PATH_LENGTH = 1024
_MAX_LIST_LENGTH = 1000  # of a list whose items are tested for paths
_INSPECTIONS_PER_LINE = 3  # events on a line at which the open files are listed; each takes a millisecond
_MAX_IDLE_EVENTS = 5000  # on a line without a new path, after which its variables are no longer inspected


class AccessRecorder:
    """Collects absolute paths, except those in the Python installation, icoterra and the system directories."""

    def __init__(self) -> None:
        self.sources: set[str] = set()  # Python files that ran
        self.read: set[str] = set()  # they need not exist
        self.written: set[str] = set()
        self.listed: set[str] = set()  # directories
        self.modules: set[str] = set()  # names given to `importlib.import_module`
        self._line_counts: dict[tuple[str, int], int] = {}
        self._is_recording = False
        self._process = psutil.Process()

    @contextmanager
    def record(self) -> Iterator[None]:
        """Trace the block. An audit hook cannot be removed, so call this in a dedicated process."""
        self._inherited_files = {file.path for file in self._process.open_files()}
        inherited_modules = set(sys.modules)
        sys.addaudithook(self._on_audit_event)
        self._is_recording = True
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(None)
            self._is_recording = False
            modules = [module for name, module in list(sys.modules.items()) if module and name not in inherited_modules]
            _add_paths(self.sources, (getattr(module, "__dict__", {}).get("__file__") for module in modules))
            _add_paths(self.read, self._iter_literals())

    def _on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_recording:
            return
        if event == "open":
            is_written = arguments[2] & (os.O_WRONLY | os.O_CREAT)
            _add_paths(self.written if is_written else self.read, arguments[:1])
        elif event == "os.mkdir":
            _add_paths(self.written, arguments[:1])
        elif event in ("os.listdir", "os.scandir"):
            _add_paths(self.listed, arguments[:1])
        elif event == "exec" and _is_user_file(getattr(arguments[0], "co_filename", "<none>")):
            _add_paths(self.sources, [arguments[0].co_filename])

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Callable[..., Any] | None:
        if _is_user_file(frame.f_code.co_filename):
            return self._on_user_event
        if frame.f_back is None or not _is_user_file(frame.f_back.f_code.co_filename):
            return None
        if frame.f_code.co_name == "import_module":
            self.modules.add(str(frame.f_locals.get("name")))
        _add_paths(self.read, _flatten_values(frame.f_locals.values()))
        frame.f_trace_lines = False
        return self._on_library_event

    def _on_library_event(self, frame: FrameType, event: str, result: Any) -> Callable[..., Any]:
        if event == "return":
            _add_paths(self.read, _flatten_values([result]))
        return self._on_library_event

    def _on_user_event(self, frame: FrameType, event: str, _: Any) -> Callable[..., Any]:
        line = (frame.f_code.co_filename, frame.f_lineno)
        event_count = self._line_counts.get(line, 0) + 1
        self._line_counts[line] = event_count
        if event_count > _MAX_IDLE_EVENTS:
            return self._on_user_event
        is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
        path_count = len(self.read)
        if event_count <= _INSPECTIONS_PER_LINE and (is_function or event == "return"):
            _add_paths(self.read, {file.path for file in self._process.open_files()} - self._inherited_files)
        if is_function:  # a module's constants may be for code that does not run
            _add_paths(self.read, frame.f_locals.values())
        if len(self.read) > path_count:
            self._line_counts[line] = min(event_count, _INSPECTIONS_PER_LINE)
        return self._on_user_event

    def _iter_literals(self) -> Iterator[Any]:
        """Yield the constants on the lines that ran."""
        for filename in {filename for filename, _ in self._line_counts}:
            with suppress(OSError, SyntaxError):
                for node in ast.walk(ast.parse(Path(filename).read_bytes())):
                    if isinstance(node, ast.Constant) and (filename, node.lineno) in self._line_counts:
                        yield node.value


def _flatten_values(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from value[:_MAX_LIST_LENGTH] if type(value) in (list, tuple) else [value]


def _add_paths(paths: set[str], values: Iterable[Any]) -> None:
    for value in list(values):
        if issubclass(type(value), str | Path) and (path := _resolve_user_path(str(value), os.getcwd())):  # noqa: PTH109
            paths.add(path)


@cache
def _resolve_user_path(text: str, working_directory: str) -> str | None:
    """Return `text` as an absolute path, with symbolic links unresolved, or None if it cannot be a user's file."""
    if not 0 < len(text) < _MAX_PATH_LENGTH or not text.isprintable() or "__pycache__" in text:
        return None
    path = os.path.normpath(os.path.join(working_directory, text))  # noqa: PTH118 (pathlib is too slow here)
    return None if f"{path}{os.sep}".startswith(_list_excluded_directories()) else path


@cache
def _is_user_file(filename: str) -> bool:
    return not filename.startswith("<") and _resolve_user_path(filename, os.getcwd()) is not None  # noqa: PTH109


@cache
def _list_excluded_directories() -> tuple[str, ...]:
    """Return the excluded path prefixes. A system directory that contains the project, as /usr may, is not one."""
    installed = [*site.getsitepackages(), site.getusersitepackages(), str(Path(os.__file__).parent), str(PACKAGE)]
    system_directories = [Path(name).expanduser() for name in (sys.prefix, sys.base_prefix, *_SYSTEM_DIRECTORIES)]
    directories = [Path(name) for name in installed]
    directories += [directory for directory in system_directories if not Path.cwd().is_relative_to(directory)]
    return tuple({f"{path}{os.sep}" for directory in directories for path in (directory, directory.resolve())})
