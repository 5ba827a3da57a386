import numpy as np
import pytest
import xarray as xr
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex
from matplotlib.text import Text

from icoterra.climate.precomputed_map import PrecomputedMap
from icoterra.climate.regions import load_region
from icoterra.report.basemap import LAND_COLOUR, WATER_COLOUR, trace_world_outlines
from icoterra.report.framing import fit_region_views
from icoterra.report.items import apply_figure_style
from icoterra.report.region_maps import plot_class_changes


def test_the_change_figure_shows_before_after_and_their_difference(monkeypatch):
    monkeypatch.setattr("icoterra.report.map_sheet._DPI", 100)
    types = PrecomputedMap.load().get_types(None)
    before = xr.DataArray(np.ones((12, 12)), {"lat": np.arange(-5.5, 6), "lon": np.arange(32.5, 44)})
    fields = {"km2": before, "novel_before": 0 * before, "novel_after": 0 * before}
    fields |= {"koppen_before": before, "koppen_after": before}
    fields |= {"climate_type_before": before, "climate_type_after": before + (before["lat"] > 0)}
    attributes = {"period_before": "1981-2010", "period_after": "period=2080-2099"}
    maps = xr.Dataset(fields, attrs=attributes | {"inputs_before": "data/a.nc", "inputs_after": "data/b.nc"})
    region = load_region("Kenya")
    with apply_figure_style():
        figure = plot_class_changes(maps, types, region, sea=False)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1]
    view = fit_region_views(region.border).main

    def read_colours(lon, lat):
        point = view.project(np.array([lon]), np.array([lat]))[0]
        positions = [ax.transData.transform(point).astype(int) for ax in figure.axes]
        return [to_hex(pixels[row, column] / 255) for column, row in positions]

    first, second = (climate_type.colour for climate_type in types[:2])
    unchanged = read_colours(39.3, -2.6)
    assert unchanged[:2] == [first, first]
    assert unchanged[2] == unchanged[5] not in (first, LAND_COLOUR, "#ffffff")
    assert read_colours(39.3, 2.7)[:3] == [first, second, second]
    assert read_colours(39.3, 4.8) == [LAND_COLOUR] * 6  # Ethiopia
    assert read_colours(41.3, -3.3) == [WATER_COLOUR] * 6
    text = " ".join(label.get_text() for label in figure.findobj(Text))
    for expected in ("Kenya", "1981–2010", "2080–2099", "Nairobi", "Natural Earth", "a.nc and b.nc", "50.0%", " 0.0%"):
        assert expected in text


@pytest.mark.parametrize(("name", "inset_count", "max_km"), [("Spain", 1, 1400), ("France", 0, 1400), ("Fiji", 1, 700)])
def test_distant_islands_get_insets_and_do_not_shrink_the_main_map(name, inset_count, max_km):
    framing = fit_region_views(load_region(name).border)
    left, right, bottom, top = framing.main.extent
    assert len(framing.insets) == inset_count
    assert 0.6 * max_km < 6371 * max(right - left, top - bottom) < max_km


def test_world_outlines_omit_the_cuts_at_the_antimeridian_and_the_pole():
    midpoints = np.concatenate([(line[1:] + line[:-1]) / 2 for line in trace_world_outlines()])
    assert len(midpoints) > 5000
    assert (np.abs(midpoints) < [180 - 1e-9, 86]).all()
