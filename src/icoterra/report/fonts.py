"""The figures' font, and a Latin subset of it that looks the same and is much cheaper to shape and to embed.

For each PDF file, Matplotlib would decompile the layout tables of all 6,000 glyphs of the full font.
"""

from functools import cache
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from icoterra.files import write_atomically

FONT_FAMILY = "DejaVu Sans"
_LATIN_CHARACTERS = frozenset([*map(chr, range(0x20, 0x7F)), *map(chr, range(0xA0, 0x100)), *"\n–—−‘’“”…≤≥κ"])


def measure_text_width(text: str, size: float) -> float:
    """Return the width in points of one line of `text` at a font `size` in points."""
    return text_to_path.get_text_width_height_descent(text, FontProperties(size=size), ismath=False)[0]


def apply_latin_font(figure: Figure) -> None:
    """Set the subset as the font of each text in `figure` that it covers. Other texts keep their fallback fonts."""
    for text in figure.findobj(Text):
        font = text.get_fontproperties()
        is_regular = font.get_family()[0] == FONT_FAMILY and font.get_weight() == font.get_style() == "normal"
        if is_regular and _LATIN_CHARACTERS.issuperset(text.get_text()):
            font.set_family(FONT_FAMILY)
            font.set_file(_get_latin_font_file())


@cache
def _get_latin_font_file() -> str:
    """Return the subset's file in Matplotlib's cache directory, and create it if it is missing."""
    path = Path(matplotlib.get_cachedir(), f"icoterra-latin-{len(_LATIN_CHARACTERS)}-{matplotlib.__version__}.ttf")
    if not path.exists():
        from fontTools import subset

        options = subset.Options(hinting=False, legacy_kern=True, notdef_outline=True, name_IDs=["*"])
        options.drop_tables += ["FFTM", "GDEF", "GPOS", "GSUB", "MATH"]
        subsetter = subset.Subsetter(options)
        subsetter.populate(text="".join(_LATIN_CHARACTERS))
        with subset.load_font(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), options) as font:
            subsetter.subset(font)
            with write_atomically(path) as temporary_path:
                font.save(temporary_path)
    return str(path)
