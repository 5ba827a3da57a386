"""Writes docs/results.json, and renders docs/results.md from it. To render only: python benchmarks/results.py"""

import json
import os
import platform
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
RESULTS_FILE = ROOT / "docs/results.json"
PAGE_FILE = ROOT / "docs/results.md"
_PAGE_HEADER = """# Results

Each figure stands here with the script that measured it. Brackets are 95% intervals unless a section says otherwise. A difference is clear
if its paired interval excludes zero. [Methods](methods.md) defines the measures and names our two sources, the grid study and Van's article.
See also [the input files](real-data.md#the-files-behind-our-figures), [the layers on large grids](scale.md) and [what is untested](untested.md).
"""
# A section's title is "<topic>: <heading>". Within a topic, sections keep their order in results.json.
QUESTIONS_BY_TOPIC = {
    "Grids": "Which grid should my network run on?",
    "Forecasts": "How good are the forecasts?",
    "Networks": "How accurate are the networks on images?",
    "Climate": "How far can I trust a climate type?",
    "Land cover": "How well does climate predict land cover?",
    "Sources": "Do the published results reproduce?",
    "Speed": "How much time and memory does it take?",
}
BETTER_MODELS_COLUMN = "Clearly beaten by"

Metrics = dict[str, float]


def describe_hardware(gpu_name: str | None = None) -> str:
    cpuinfo_file = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpuinfo_file.read_text() if cpuinfo_file.exists() else "")
    cpu_name = match[1] if match else platform.machine()
    gpu_text = f"and {gpu_name}" if gpu_name else "no GPU used"
    return f"{cpu_name}, {os.cpu_count()} cores, {gpu_text}"


def call_cached(cache_directory: Path, function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)`, cached as JSON so that a long benchmark can resume. The key is `arguments`."""
    path = cache_directory / (re.sub(r"[^\w.]+", "-", repr(arguments)).strip("-") + ".json")
    if not path.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(function(*arguments)))
    return json.loads(path.read_text())


def format_interval(estimate: Mapping[str, Any], scale: float = 100, format_spec: str = "z.1f") -> str:
    value, low, high = (format(scale * estimate[key], format_spec) for key in ("value", "low", "high"))
    return f"{value} ({low} to {high})"


def format_better_models(ranking: Mapping[str, Any], name: str) -> str:
    """Return the cell of `BETTER_MODELS_COLUMN`: the models of `ranking` that clearly have less error than `name`."""
    names = [pair["first"] for pair in ranking["differences"] if pair["second"] == name and pair["low"] > 0]
    return ", ".join(names) or "–"


def format_table(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def _split_title(title: str) -> tuple[str, str]:
    """Return the topic and the capitalized heading of a section's `title`."""
    topic, _, heading = title.partition(": ")
    if topic not in QUESTIONS_BY_TOPIC or not heading:
        raise ValueError(
            f"title must be '<topic>: <heading>', with a topic in {list(QUESTIONS_BY_TOPIC)}; got {title!r}."
        )
    return topic, heading[0].upper() + heading[1:]


def _format_link(heading: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{heading}](#{anchor})"


def record_section(
    title: str, command: str, metrics: Mapping[str, float], text: str, gpu_name: str | None = None
) -> None:
    """Replace the section `title`: its top-level `metrics`, and the Markdown `text` that presents them."""
    print(f"\n## {title}\n\n{text}", flush=True)
    results: dict[str, Any] = {"format": 1, "provenance": {}, "sections": {}}
    if RESULTS_FILE.exists():
        results = json.loads(RESULTS_FILE.read_bytes())
    stale_names = [name for name, provenance in results["provenance"].items() if provenance["section"] == title]
    for name in stale_names:
        del results[name], results["provenance"][name]
    provenance = {"command": command, "hardware": describe_hardware(gpu_name), "date": date.today().isoformat()}
    results |= {name: float(f"{value:.5g}") for name, value in metrics.items()}
    results["provenance"] |= {name: {"section": title, **provenance} for name in metrics}
    results["sections"][title] = provenance | {"text": text.strip().split("\n")}
    results = dict(sorted(results.items(), key=lambda item: isinstance(item[1], dict)))  # scalars first
    page = render_page(results)  # before either file is written, since it validates the title
    RESULTS_FILE.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", "utf-8")
    PAGE_FILE.write_text(page, "utf-8")


def _format_section(heading: str, section: Mapping[str, Any]) -> str:
    text = "\n".join(section["text"])
    provenance = f"`{section['command']}` on {section['hardware']}, {section['date']}."
    if "note" in section:  # a caveat on the stored measurement, which the next `record_section` discards
        provenance += f" {section['note']}"
    return f"### {heading}\n\n{text}\n\n{provenance}\n"


def render_page(results: Mapping[str, Any]) -> str:
    """Return the content of results.md for that of results.json."""
    sections_by_topic: dict[str, dict[str, Any]] = {topic: {} for topic in QUESTIONS_BY_TOPIC}
    for title, section in results["sections"].items():
        topic, heading = _split_title(title)
        sections_by_topic[topic][heading] = section
    index_rows = []
    parts = []
    for topic, sections in sections_by_topic.items():
        question = QUESTIONS_BY_TOPIC[topic]
        index_rows.append([question, " · ".join(map(_format_link, sections))])
        parts.append(f"## {question}\n")
        parts += [_format_section(heading, section) for heading, section in sections.items()]
    index = format_table(["Question", "Sections"], index_rows)
    return "\n".join([_PAGE_HEADER, f"{index}\n", *parts])


if __name__ == "__main__":
    PAGE_FILE.write_text(render_page(json.loads(RESULTS_FILE.read_bytes())), "utf-8")
