"""Figure files. What Matplotlib would compute again for each format is computed once, before the first."""

from pathlib import Path

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from icoterra.files import write_atomically
from icoterra.report.fonts import apply_latin_font


def write_figure(figure: Figure, path: Path) -> None:
    """Write `figure` atomically, in the format of the suffix of `path`. Equal figures give equal PDF files."""
    metadata = {"CreationDate": None} if path.suffix.lower() == ".pdf" else None
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, metadata=metadata)


def freeze_figure(figure: Figure, bottom_margin: float) -> None:
    """Fix the fonts, image colours and layout of a complete `figure`. `bottom_margin` is in inches."""
    FigureCanvasAgg(figure)  # so that the layout and the PNG file share a cache of text sizes
    apply_latin_font(figure)
    for ax in figure.axes:
        for image in ax.images:
            if (values := image.get_array()) is not None and values.ndim == 2:
                image.set_data(image.to_rgba(values, bytes=True))
        ax.spines[:].set_in_layout(False)  # their extent would compute all ticks again
        for axis in (ax.xaxis, ax.yaxis):
            if not axis.get_label_text():
                axis.set_label_coords(0, 0)  # an automatic position would measure all tick labels
    if layout := figure.get_layout_engine():
        bottom = bottom_margin / figure.get_figheight()
        layout.set(rect=(0, bottom, 1, 1 - bottom))  # type: ignore[call-arg]
        layout.execute(figure)
        figure.set_layout_engine(None)  # with an engine, each savefig would draw the figure twice
