"""Writes reference.md from the docstrings of the public names: python docs/reference.py"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import icoterra
import icoterra.nn
from icoterra.climate.changes import Change
from icoterra.climate.data.samples import Samples
from icoterra.climate.types.metadata import SHIPPED_CLASSIFIER
from icoterra.experiments.compare import Comparison
from icoterra.grid.optimise import optimise
from icoterra.grid.sphere import view_frames
from icoterra.nn.conversion.network import ConvertedNetwork
from icoterra.nn.networks.base import GridNetwork

_PAGE_HEADER = """# API reference

`python docs/reference.py` writes this page from the docstrings. [Python API](python.md) is the guided tour.
In the examples, `grid` is `Grid("fuller", 4)`. Activations are what `ToFaces` gives: images that hold each cell once.
`icoterra.__version__` is the release.
"""
# Users get instances of these classes, and never call them.
_RETURNED_CLASSES = (Change, Comparison, ConvertedNetwork, GridNetwork, Samples)
_OTHER_FUNCTIONS = (optimise, view_frames)
# These classes also have members for internal use.
_METHODS_BY_CLASS = {
    "GridNetwork": ("save", "load", "frozen"),
    "LiftedResNet": ("pretrained",),
    "Task": ("batch", "split", "groups", "loss", "score_samples", "draw_figures"),
}
_SECTION_HEADING = re.compile(r"^(Args|Attributes|Returns|Raises|Example):\n", re.MULTILINE)


def _format_signature(name: str, member: object) -> str:
    if not callable(member) or (inspect.isclass(member) and issubclass(member, Exception)):
        return name
    signature = inspect.signature(member)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    text = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    return name + text.replace(repr(SHIPPED_CLASSIFIER), "<the shipped model>")


def _convert_to_markdown(docstring: str) -> str:
    summary, *sections = _SECTION_HEADING.split(docstring)
    paragraphs = [summary.strip()]
    for title, body in zip(sections[::2], map(textwrap.dedent, sections[1::2]), strict=True):
        if title == "Example":
            paragraphs.append(f"```pycon\n{body.strip()}\n```")
        elif title in ("Args", "Attributes"):
            paragraphs.append(re.sub(r"(?m)^([*\w]+):", r"- `\1`:", body.strip()))
        else:
            paragraphs.append(f"**{title}** {body.strip()}")
    return "\n\n".join(paragraphs)


def _format_grid_members() -> Iterator[str]:
    for name, member in inspect.getmembers(icoterra.Grid):
        if name.startswith("_") or member is None or isinstance(member, tuple):
            continue
        if docstring := inspect.getdoc(member):
            yield f"- `{_format_signature(f'Grid.{name}', member)}`: {' '.join(docstring.split())}"


def _format_entry(heading: str, name: str, member: object) -> str:
    """`heading` is a Markdown heading, and `name` is how the signature refers to `member`."""
    docstring = inspect.getdoc(member)
    if docstring is None:
        raise ValueError(f"{name} is public, so it must have a docstring; it has none.")
    signature = "" if member in _RETURNED_CLASSES else f"`{_format_signature(name, member)}`\n\n"
    return f"{heading}\n\n{signature}{_convert_to_markdown(docstring)}\n"


def _format_with_members(name: str, member: object) -> Iterator[str]:
    yield _format_entry(f"### {name}", name, member)
    if member is icoterra.Grid:
        yield "\n".join(_format_grid_members()) + "\n"
    for method_name in _METHODS_BY_CLASS.get(name, ()):
        qualified_name = f"{name}.{method_name}"
        yield _format_entry(f"#### {qualified_name}", qualified_name, getattr(member, method_name))


def render_page() -> str:
    """Return the content of reference.md."""
    parts = [_PAGE_HEADER]
    for module in (icoterra, icoterra.nn):
        parts.append(f"## `{module.__name__}`\n")
        for name in module.__all__:
            parts += _format_with_members(name, getattr(module, name))
    parts.append("## Results and base classes\n")
    for returned_class in _RETURNED_CLASSES:
        parts += _format_with_members(returned_class.__name__, returned_class)
    parts.append("## In other modules\n")
    for function in _OTHER_FUNCTIONS:
        qualified_name = f"{function.__module__}.{function.__name__}"
        parts.append(_format_entry(f"### {function.__name__}", qualified_name, function))
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(render_page(), "utf-8")
