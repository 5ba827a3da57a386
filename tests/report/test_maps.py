import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr
from PIL import Image

from icoterra.grid import NAMES
from icoterra.report.climographs import plot_climographs
from icoterra.report.items import (
    add_top_legend,
    apply_figure_style,
    create_interval_panels,
    create_panels,
    draw_intervals,
    save_figure,
)
from icoterra.report.maps import MapView, project_equal_earth, sample_field


def test_equal_earth_matches_proj():
    lon, lat = np.random.default_rng(0).uniform([-180, -90], [180, 90], (200, 2)).T
    np.testing.assert_allclose(project_equal_earth(lon, lat), pyproj.Proj("+proj=eqearth +R=1")(lon, lat), atol=1e-9)


@pytest.mark.parametrize(
    "view",
    [
        MapView(200),
        MapView.from_pole(200, 1),
        MapView.from_pole(200, -1),
        MapView(200, 0, (-0.4, 0.5, -0.3, 0.2), (170, 60)),
    ],
)
def test_projection_inverts_the_pixel_locations(view):
    mask, lon, lat = view.places
    row, column = np.nonzero(mask)
    x, y = np.array(
        [view.project(lon[index : index + 1], lat[index : index + 1])[0] for index in range(0, len(lon), 97)]
    ).T
    left, right, bottom, top = view.extent
    np.testing.assert_allclose((x - left) / (right - left) * mask.shape[1], column[::97] + 0.5, atol=0.01)
    np.testing.assert_allclose((top - y) / (top - bottom) * mask.shape[0], row[::97] + 0.5, atol=0.01)


@pytest.mark.parametrize(
    "lon", [np.arange(-180.0, 180, 10), np.arange(5.0, 60, 10), np.array([-175.0, -165, 165, 175])]
)
def test_each_pixel_samples_the_cell_that_contains_it(lon):
    view = MapView(300)
    lat = np.arange(-34.0, 60, 10)
    field = xr.DataArray(np.arange(len(lat) * len(lon), dtype=float).reshape(len(lat), -1), {"lat": lat, "lon": lon})
    lon_distances = np.abs((view.places.lon[:, None] - lon + 180) % 360 - 180)
    lat_distances = np.abs(view.places.lat[:, None] - lat)
    is_covered = (lon_distances.min(axis=1) <= 5) & (lat_distances.min(axis=1) <= 5)
    expected = np.where(
        is_covered, field.to_numpy()[lat_distances.argmin(axis=1), lon_distances.argmin(axis=1)], np.nan
    )
    np.testing.assert_array_equal(sample_field(view, field), expected)


def test_a_region_across_the_antimeridian_is_contiguous_and_matches_proj():
    field = xr.DataArray(np.ones((3, 4)), {"lat": [-45.0, -40, -35], "lon": [-177.5, -172.5, 172.5, 177.5]})
    view = MapView.from_field(200, field)
    lon = np.array([171.0, -171])
    lat = np.array([-47.0, -33])
    assert abs(view.centre[0]) == pytest.approx(180, abs=1)
    assert np.nansum(sample_field(view, field)) > 0.7 * view.places.mask.size
    proj = pyproj.Proj("+proj=laea +R=1 +lon_0={} +lat_0={}".format(*view.centre))
    np.testing.assert_allclose(view.project(lon, lat).T, proj(lon, lat), atol=1e-9)


def test_a_climograph_has_walter_and_lieths_scales():
    normals = np.array([[[27.0] * 12, [300] * 12, [0] * 12], [[-12] * 12, [20] * 12, [0] * 12]])
    wet, cold = plot_climographs(normals, ["wet", "cold"], np.array([-3, 70])).axes[:2]
    assert [ax.get_lines()[1].get_ydata()[0] for ax in (wet, cold)] == [60, 10]
    assert (wet.get_ylim()[0], cold.get_ylim()[0]) == (0, -20)
    assert [ax.get_xticklabels()[1].get_text() for ax in (wet, cold)] == ["A", "F"]
    millimetre_labels = {label.get_position()[1]: label.get_text() for label in wet.get_yticklabels(minor=True)}
    assert [millimetre_labels[celsius] for celsius in (10, 50, 60)] == ["20", "100", "300"]


def test_missing_glyphs_raise_no_warning(tmp_path, recwarn):
    with apply_figure_style():
        figure, (ax,) = create_panels(1, 1, 1)
        ax.set_title("東京 北京")
        save_figure(figure, [tmp_path / "names.png", tmp_path / "names.pdf"], "")
    assert [str(warning.message) for warning in recwarn] == []


def test_a_saved_figure_looks_like_matplotlibs_own_rendering(tmp_path):
    def create_figure():
        figure, (ax,) = create_panels(1, 1, 2)
        values = np.random.default_rng(0).uniform(1, 9, (6, 6))
        values[0, 0] = np.nan
        image = ax.imshow(values, norm="log", interpolation="none")
        figure.colorbar(image, label="Köppen, R² (°C)")
        ax.set_xticks([0, 3], ["Москва", "Lyon"])
        figure.legend([], [], title="AVA − 1", loc="outside upper center")
        return figure

    with apply_figure_style():
        create_figure().savefig(tmp_path / "expected.png")
        figure = create_figure()
        save_figure(figure, [tmp_path / "saved.png", tmp_path / "saved.pdf"], "")
    expected, saved = (np.asarray(Image.open(tmp_path / f"{name}.png"), float) for name in ("expected", "saved"))
    assert (np.abs(saved - expected).max(axis=2) > 40).mean() < 0.001
    cyrillic, latin = (label.get_fontproperties() for label in figure.axes[0].get_xticklabels())
    assert (cyrillic.get_file() is None, latin.get_file() is None) == (True, False)
    content = (tmp_path / "saved.pdf").read_bytes()
    assert b"/FontFile2" in content  # embedded TrueType
    assert b"/Type3" not in content


@pytest.mark.parametrize("label", ["zsc", "mean annual precipitation of the driest quarter in millimetres"])
def test_a_plot_of_intervals_has_room_for_its_labels_and_a_legend_of_all_grids(label, tmp_path):
    table = pd.DataFrame({"table": NAMES, "name": label, "value": 0.5, "low": 0.4, "high": 0.6})
    with apply_figure_style():
        figure, (ax,) = create_interval_panels([2], [label])
        draw_intervals(ax, table, list(NAMES))
        add_top_legend(figure, [ax])
        save_figure(figure, [tmp_path / "intervals.png"], "")
        assert ax.bbox.width > 2 * figure.dpi
        for artist in (figure.legends[0], *ax.get_yticklabels()):
            assert 0 <= artist.get_window_extent().x0 < artist.get_window_extent().x1 <= figure.bbox.width
