"""The report's page: one self-contained HTML file."""

import base64
import gzip
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from icoterra.files import write_atomically


def compress_to_base64(content: bytes) -> str:
    """Return `content` gzipped and in base64. `decompressBase64` in page.js is the inverse."""
    return base64.b64encode(gzip.compress(content, 4, mtime=0)).decode()


def write_page(path: Path, figure_directory: Path, **context: Any) -> None:
    """Render page.html with the variables `context`, and embed the items' files from `figure_directory`."""
    environment = Environment(loader=PackageLoader("icoterra.report"), autoescape=True, undefined=StrictUndefined)

    def encode_image(item_name: str) -> dict[str, Any]:
        image_path = figure_directory / f"{item_name}.png"
        with Image.open(image_path) as image:
            return {"content": base64.b64encode(image_path.read_bytes()).decode(), "size": image.size}

    def encode_file(file_name: str) -> str:
        return compress_to_base64((figure_directory / file_name).read_bytes())

    html = environment.get_template("page.html").render(
        encode_image=encode_image, encode_file=encode_file, figure_directory=figure_directory.name, **context
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(html, "utf-8")
