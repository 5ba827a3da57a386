"""The AST hash and the imports of a Python file. Comments, docstrings, formatting and message texts are ignored."""

import ast
import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from icoterra.errors import InputError
from icoterra.files import read_checksummed, write_checksummed
from icoterra.pipeline.data_hashes import get_project_root, hash_json

_MESSAGE_FUNCTIONS = {"print_warning", "print", "warn", "warning", "info", "debug"}
_ANALYSER_SOURCE = Path(__file__).read_bytes()  # a cached summary is valid only for this version of the module


class SourceSummary(NamedTuple):
    digest: str
    imports: list[tuple[int, str, str | None]]  # the relative level, the module, and the imported name if any


def summarize_file(file: Path) -> SourceSummary:
    """Return the `summarize_source` of `file`, from a cache if its content is unchanged."""
    return _load_summary(file.read_bytes(), file)


@cache
def _load_summary(source: bytes, file: Path) -> SourceSummary:
    """Use a disk cache: every stage verifies its fingerprint, and parsing its modules takes about a second."""
    cache_path = get_project_root() / ".work/syntax" / hashlib.sha256(_ANALYSER_SOURCE + source).hexdigest()
    if (content := read_checksummed(cache_path)) is None:
        content = json.dumps(summarize_source(source, file)).encode()
        write_checksummed(cache_path, content)
    return SourceSummary(*json.loads(content))


def summarize_source(source: bytes, file: Path) -> SourceSummary:
    """Return the digest and the imports of `source`. `file` names it in a syntax error."""
    try:
        tree = ast.parse(source, file)
    except SyntaxError as error:
        raise InputError(f"{file}, line {error.lineno}: {error.msg}.") from error
    imports: list[tuple[int, str, str | None]] = []
    nodes = list(ast.walk(tree))
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            imports += [(node.level, node.module or "", alias.name) for alias in node.names]
        elif isinstance(node, ast.Import):
            imports += [(0, alias.name, None) for alias in node.names]
    return SourceSummary(hash_json(_serialize_node(tree, _find_messages(nodes)))[:16], imports)


def _find_messages(nodes: list[ast.AST]) -> set[ast.AST]:
    """Return the nodes whose only use is the text of an error or of a printed message."""
    messages: set[ast.AST] = set()
    for node in nodes:
        if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
            messages.update(child for argument in node.exc.args for child in ast.walk(argument))
        elif isinstance(node, ast.Assert) and node.msg:
            messages.update(ast.walk(node.msg))
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and _is_message_call(node.value):
            messages.update(child for text in node.value.args if _is_plain_text(text) for child in ast.walk(text))
    assignments = [node for node in nodes if isinstance(node, ast.Assign) and _is_plain_text(node.value)]
    for function in (node for node in nodes if isinstance(node, ast.FunctionDef)):
        if any(function.lineno <= node.lineno <= (function.end_lineno or 0) for node in assignments):
            _add_message_assignments(function, messages)
    return messages


def _add_message_assignments(function: ast.FunctionDef, messages: set[ast.AST]) -> None:
    """Add the texts that `function` assigns to variables which it reads only in `messages`."""
    nodes = list(ast.walk(function))
    loads = [node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
    message_variables = {node.id for node in loads} - {node.id for node in loads if node not in messages}
    for node in nodes:
        if isinstance(node, ast.Assign) and _is_plain_text(node.value):
            names = {getattr(target, "id", None) for target in node.targets}
            if names <= message_variables:
                messages.update(ast.walk(node.value))


def _is_message_call(call: ast.Call) -> bool:
    name = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
    streams = [ast.unparse(keyword.value) for keyword in call.keywords if keyword.arg == "file"]
    return name in _MESSAGE_FUNCTIONS and streams in ([], ["sys.stderr"])


def _is_plain_text(node: ast.AST) -> bool:
    """Return whether `node` is a string or an f-string that calls nothing, and so has no side effect."""
    if isinstance(node, ast.JoinedStr):
        return not any(isinstance(child, ast.Call | ast.NamedExpr) for child in ast.walk(node))
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _serialize_node(node: Any, messages: set[ast.AST]) -> Any:
    """Return `node` as JSON data. Empty fields are omitted, since each Python version adds some."""
    if isinstance(node, list):
        return [_serialize_node(item, messages) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.expr) and node in messages:
        return "message"
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.AST):
        fields = {name: _serialize_node(value, messages) for name, value in ast.iter_fields(node)}
        return [type(node).__name__, {name: value for name, value in fields.items() if value not in (None, [])}]
    return node


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
