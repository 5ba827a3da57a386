import healpy
import numpy as np
import pytest
import shapely
import xarray as xr
from scipy.spatial import ConvexHull, SphericalVoronoi

from icoterra import Grid, InputError, between_grids, bin_points, to_grid, to_latlon
from icoterra.cli.regrid import regrid_file, restore_file
from icoterra.fields.cell_overlap import compute_cell_overlaps
from icoterra.grid import NAMES
from icoterra.grid.export import build_cell_table, write_table
from icoterra.grid.sphere import EARTH_RADIUS_KM, generate_fibonacci_points, to_lonlat, to_vectors
from icoterra.io import meshes

HEALPIX = Grid("healpix", 2)
RADIANS = {"units": "radian"}


def normalize(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def to_radians(vectors):
    return np.moveaxis(np.radians(to_lonlat(vectors)), -1, 0)


def build_triangles(bisection_count):
    """Return the (cells, 3, 3) corners of a bisected icosahedron. Each fourth triangle is an inner, inverted one."""
    golden = (1 + 5**0.5) / 2
    vertices = normalize(np.array([np.roll([0, a, b * golden], k) for a in (-1, 1) for b in (-1, 1) for k in range(3)]))
    triangles = vertices[ConvexHull(vertices).simplices]  # clockwise and anticlockwise
    for _ in range(bisection_count):
        points = np.concatenate([triangles, normalize(triangles + np.roll(triangles, -1, axis=1))], axis=1)
        triangles = points[:, [[3, 4, 5], [0, 3, 5], [1, 4, 3], [2, 5, 4]]].reshape(-1, 3, 3)
    return triangles


def build_icon(triangles, suffix="bnds", dim="ncells"):
    dataset = xr.Dataset(attrs={"uuidOfHGrid": "1234"})
    axes = zip(("clon", "clat"), to_radians(normalize(triangles.sum(1))), to_radians(triangles), strict=True)
    for name, centres, corners in axes:
        dataset.coords[name] = dim, centres, RADIANS | {"bounds": f"{name}_{suffix}"}
        dataset[f"{name}_{suffix}"] = (dim, "vertices"), corners
    return dataset


def build_voronoi(cell_count, shift):
    """Return a Voronoi mesh whose cell widths differ by a factor of (1 + shift) / (1 − shift)."""
    points = normalize(to_vectors(*generate_fibonacci_points(cell_count).T) + np.array([shift, 0, 0]))
    voronoi = SphericalVoronoi(points)
    voronoi.sort_vertices_of_regions()
    return voronoi


def build_mpas(voronoi):
    numbers = np.zeros((len(voronoi.points), 10), np.int32)
    for row, region in zip(numbers, voronoi.regions, strict=True):
        row[: len(region)] = np.add(region, 1)
    variables = {
        "verticesOnCell": (("nCells", "maxEdges"), numbers),
        "nEdgesOnCell": ("nCells", (numbers > 0).sum(axis=1)),
        "indexToCellID": ("nCells", np.arange(len(numbers)) + 1),
    }
    for location, dim, vectors in (("Cell", "nCells", voronoi.points), ("Vertex", "nVertices", voronoi.vertices)):
        lon, lat = to_radians(vectors)
        variables |= {f"lon{location}": (dim, lon % (2 * np.pi)), f"lat{location}": (dim, lat)}
    return xr.Dataset(variables, attrs={"on_a_sphere": "YES             "})


TRIANGLES = build_triangles(3)
ICON = build_icon(TRIANGLES)
VORONOI = build_voronoi(600, 0.8)
MPAS = build_mpas(VORONOI)


def measure_polygon(points):
    """Return the area in km² of a closed ring of unit vectors, from its turning angles (Gauss–Bonnet)."""
    points = points[np.linalg.norm(points - np.roll(points, 1, axis=0), axis=1) > 1e-7]
    normals = normalize(np.cross(points, np.roll(points, -1, axis=0) - points))
    previous = np.roll(normals, 1, axis=0)
    turns = np.arctan2((np.cross(previous, normals) * points).sum(1), (previous * normals).sum(1))
    return (2 * np.pi - abs(turns.sum())) * EARTH_RADIUS_KM**2 if len(points) > 2 else 0


def intersect_with_shapely(outline, polygons):
    """Return the area that each of `polygons` shares with `outline`. A gnomonic projection keeps edges straight."""
    frame = np.linalg.svd(outline.mean(axis=0)[None])[2]
    frame *= np.sign(frame[0] @ outline[0])

    def project(points):
        return shapely.Polygon(points @ frame[1:].T / (points @ frame[0])[:, None])

    target = project(outline)
    areas = np.zeros(len(polygons))
    for index, corners in enumerate(polygons):
        if corners[0] @ frame[0] > 0.75:
            for piece in shapely.get_parts(target.intersection(project(corners))):
                if piece.area > 1e-9:
                    ring = shapely.get_coordinates(piece)
                    areas[index] += measure_polygon(normalize(frame[0] + ring @ frame[1:]))
    return areas


@pytest.mark.parametrize(
    ("source", "polygons"),
    [
        (meshes.read_mesh(ICON), TRIANGLES),
        (meshes.read_mesh(MPAS), [VORONOI.vertices[region] for region in VORONOI.regions]),
        (Grid("isea", 3), Grid("isea", 3).outlines(np.arange(640), 16)),
    ],
    ids=["icon", "mpas", "isea"],
)
def test_overlaps_match_shapely_on_healpy_outlines(source, polygons):
    overlaps, _ = compute_cell_overlaps(HEALPIX, source)
    for cell in (0, 15, 21, 69, 76, 105, 128):  # at both poles, on the polar caps' edges, and at 0° and 180°
        expected = intersect_with_shapely(healpy.boundaries(4, cell, step=32, nest=True).T, polygons)
        assert (expected > 0).sum() > 1
        np.testing.assert_allclose(overlaps[[cell]].toarray()[0], expected, atol=3e-4 * HEALPIX.areas[0])


@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize("name", sorted(set(NAMES) - {"optimised"}))
def test_overlaps_add_up_to_the_areas_of_both_sides(name, level):
    grid = Grid(name, level, (20, 50, 10))
    overlaps, _ = compute_cell_overlaps(grid, meshes.read_mesh(MPAS))
    np.testing.assert_allclose(overlaps.sum(axis=0), VORONOI.calculate_areas() * EARTH_RADIUS_KM**2, rtol=1e-6)
    np.testing.assert_allclose(overlaps.sum(axis=1), grid.areas, rtol=3e-4)


def test_a_pattern_at_the_scale_of_the_mesh_does_not_alias():
    triangles = build_triangles(4)
    is_inner = np.arange(len(triangles))[:, None] // 4 ** np.arange(4) % 4 == 0
    pattern = (-1.0) ** is_inner.sum(axis=1)  # adjacent triangles have opposite signs, so point sampling gives ±1
    result = to_grid(build_icon(triangles).assign(t=("ncells", pattern)), HEALPIX)["t"]
    assert result.std() < 0.1
    areas = intersect_with_shapely(healpy.boundaries(4, 21, step=32, nest=True).T, triangles)
    assert float(result[21]) == pytest.approx(areas @ pattern / areas.sum(), abs=1e-3)


def test_concave_and_degenerate_cells_keep_their_areas():
    arrow = [[0, 0], [20, 10], [0, 20], [8, 10]]
    corners = np.array([arrow, [[40, 0], [50, 0], [50, 0], [40, 10]], [[70, 0]] * 4], float)
    vectors = to_vectors(corners[..., 0], corners[..., 1])
    overlaps, _ = compute_cell_overlaps(HEALPIX, meshes.read_mesh(build_icon(vectors)))
    np.testing.assert_allclose(overlaps.sum(axis=0), [measure_polygon(cell) for cell in vectors], rtol=1e-9)


def test_a_regional_mesh_conserves_totals_and_reports_coverage():
    triangles = TRIANGLES[TRIANGLES[:, 0, 2] > 0.5]
    values = np.random.default_rng(0).random(len(triangles))
    dataset = build_icon(triangles).assign(t=("ncells", values), count=("ncells", values))
    result = to_grid(dataset, HEALPIX, {"count": "amount"})
    expected = values @ [measure_polygon(corners) for corners in triangles]
    assert float((result["t"] * result["t_coverage"] * HEALPIX.areas).sum()) == pytest.approx(expected, rel=1e-5)
    assert float(result["count"].sum()) == pytest.approx(values.sum(), rel=1e-12)
    assert result["t"][result["lat"] < 0].isnull().all()


def compute_solid_body_wind(lon, lat):
    """Return the eastward and northward wind of a flow across the poles, at `lon` and `lat` in radians."""
    return -np.sin(lat) * np.cos(lon), np.sin(lon)


def test_mpas_output_takes_its_mesh_from_a_file_and_its_winds_are_vectors(tmp_path, cli):
    mesh = build_mpas(build_voronoi(3000, 0))
    east, north = (
        wind.to_numpy()[None, :, None] * [1, 2] for wind in compute_solid_body_wind(mesh.lonCell, mesh.latCell)
    )
    dims = ("Time", "nCells", "nVertLevels")
    data = xr.Dataset({"uReconstructZonal": (dims, east), "uReconstructMeridional": (dims, north)})
    data = data.assign(u=("nEdges", np.zeros(5)), xtime=("Time", [b"2020-01-01_00:00:00"]))
    mesh.to_netcdf(tmp_path / "grid.nc")
    data.to_netcdf(tmp_path / "history.nc")
    options = ["--mesh", tmp_path / "grid.nc", "--grid", "healpix", "--level", 2, "--out", tmp_path / "out.nc"]
    _, _, stderr = cli("regrid", tmp_path / "history.nc", *options)
    assert "edges or vertices: u" in stderr
    results = (
        xr.load_dataset(tmp_path / "out.nc"),
        to_grid(data.merge(mesh), HEALPIX),
        to_grid(data.chunk(), HEALPIX, mesh=mesh),
    )
    for result in results:
        assert result["xtime"].values.item() == b"2020-01-01_00:00:00"
        assert "indexToCellID" not in result
        for name, expected in zip(list(data)[:2], compute_solid_body_wind(*np.radians(HEALPIX.centres.T)), strict=True):
            assert result[name].dims == ("Time", "nVertLevels", "cell")
            np.testing.assert_allclose(result[name][0, 1], 2 * expected, atol=0.03)


def test_every_form_of_icon_data_gives_the_same_result():
    values = xr.DataArray(np.random.default_rng(0).random(len(TRIANGLES)), dims="ncells", name="t")
    expected = to_grid(ICON.assign(t=values), HEALPIX)
    assert list(expected) == ["t"]
    in_degrees = ICON.assign_coords(
        {name: np.degrees(ICON[name]).assign_attrs(units="degrees") for name in ICON.coords}
    )
    in_degrees = in_degrees.assign({name: np.degrees(ICON[name].variable) for name in ICON})
    single_precision = ICON.astype(np.float32)
    for mesh in (build_icon(TRIANGLES, "vertices", "cell"), in_degrees, single_precision, ICON.transpose()):
        np.testing.assert_allclose(to_grid(values, HEALPIX, mesh=mesh), expected["t"], atol=1e-6)


def test_invalid_meshes_are_rejected(monkeypatch):
    data = ICON[[]].assign(t=("ncells", np.zeros(len(TRIANGLES))), **{name: ICON[name] for name in ICON.coords})
    on_mpas = xr.DataArray(np.zeros(600), dims="nCells", name="t")
    for field, options, message in (
        (data, {}, "corners of the cells are missing.*--mesh"),
        (data, {"mesh": ICON.assign_attrs(uuidOfHGrid="5678")}, "uuidOfHGrid=1234, but the mesh has 5678"),
        (data, {"mesh": ICON.isel(ncells=slice(None, None, -1))}, "not those of the mesh"),
        (data, {"mesh": ICON, "method": "bilinear"}, "method must be conservative"),
        (data, {"mesh": 3}, "mesh must be a path"),
        (on_mpas, {"mesh": ICON}, "the mesh's 1,280 cells"),
        (on_mpas, {"mesh": MPAS.assign(latVertex=np.degrees(MPAS["latVertex"]))}, "read in the unit radian"),
        (on_mpas, {"mesh": MPAS.assign(verticesOnCell=MPAS["verticesOnCell"] - 1)}, "must be from 1 to"),
        (on_mpas, {"mesh": MPAS.assign_attrs(on_a_sphere="NO")}, "must lie on a sphere"),
    ):
        with pytest.raises(InputError, match=message):
            to_grid(field, HEALPIX, **options)
    monkeypatch.setattr(meshes, "MAX_MESH_CELLS", 1000)
    with pytest.raises(InputError, match="1,280 cells, above the limit of 1,000"):
        to_grid(data, HEALPIX, mesh=ICON)


LATTICE = xr.Dataset(coords={"lat": np.arange(-87.5, 90, 5), "lon": np.arange(0, 360, 5.0)})
LATTICE["t"] = np.sin(np.radians(LATTICE["lat"])) + np.cos(np.radians(LATTICE["lat"])) * np.cos(
    np.radians(LATTICE["lon"])
)


def test_healpix_output_is_described_as_healpy_reads_it(tmp_path):
    LATTICE.assign(crs=((), 0, {"grid_mapping_name": "latitude_longitude"})).to_netcdf(tmp_path / "in.nc")
    regrid_file(tmp_path / "in.nc", HEALPIX, tmp_path / "out.nc", {}, "conservative")
    write_table(HEALPIX, build_cell_table(HEALPIX), tmp_path / "cells.nc")
    isea = Grid("isea", 3)
    for field in (
        to_grid(LATTICE["t"], HEALPIX),
        to_grid(xr.load_dataset(tmp_path / "in.nc").chunk(), HEALPIX)["t"],
        between_grids(to_grid(LATTICE["t"], isea), isea, HEALPIX),
        bin_points([0], [0], 1, HEALPIX),
        xr.load_dataset(tmp_path / "out.nc")["t"],
        xr.load_dataset(tmp_path / "cells.nc")["face"],
    ):
        mapping = field[field.attrs["grid_mapping"]].attrs
        ids = field["cell_ids"]
        assert mapping["healpix_nside"] == 2 ** mapping["refinement_level"] == 2 ** ids.attrs["level"]
        assert mapping["healpix_order"] == mapping["indexing_scheme"] == ids.attrs["indexing_scheme"] == "nested"
        pixels = healpy.ang2pix(4, field["lon"].values, field["lat"].values, nest=True, lonlat=True)
        np.testing.assert_array_equal([ids, field["cell"]], [pixels, pixels])
        assert field["cell"].attrs["standard_name"] == "healpix_index"
        assert set(ids.attrs) == {"grid_name", "level", "indexing_scheme"}  # xdggs rejects any other
    assert set(to_latlon(to_grid(LATTICE, HEALPIX), HEALPIX, LATTICE).variables) == set(LATTICE.variables)
    for grid in (isea, Grid("healpix", 2, (0, 90, 10))):
        for result in (to_grid(LATTICE, grid), to_grid(to_grid(LATTICE, HEALPIX), grid)):
            assert not {"crs", "cell_ids"} & set(result.variables)
            assert "grid_mapping" not in result["t"].attrs


@pytest.mark.parametrize("order", ["nested", "ring"])
def test_described_healpix_files_are_regridded(tmp_path, order):
    x, _, z = healpy.pix2vec(16, np.arange(3072), nest=order == "nested")
    mapping = {"grid_mapping_name": "healpix", "indexing_scheme": order, "refinement_level": 4}
    dataset = xr.Dataset({"t": ("pixel", x + z, {"grid_mapping": "healpix"}), "healpix": ((), 0, mapping)})
    dataset.to_netcdf(tmp_path / "in.nc")
    for level in (2, 4, 5):
        expected = healpy.ud_grade(x + z, 2**level, order_in=order.upper(), order_out="NESTED")
        np.testing.assert_allclose(to_grid(dataset, Grid("healpix", level))["t"], expected, atol=1e-12)
    isea = Grid("isea", 3)
    regrid_file(tmp_path / "in.nc", isea, tmp_path / "isea.nc", {}, "conservative")
    regrid_file(tmp_path / "isea.nc", HEALPIX, tmp_path / "back.nc", {}, "conservative")
    for name, grid in (("isea.nc", isea), ("back.nc", HEALPIX)):
        result = xr.load_dataset(tmp_path / name)
        np.testing.assert_allclose(result["t"], grid.centre_vectors @ [1, 0, 1], atol=0.03)
        assert not {"healpix", "t_coverage"} & set(result.variables)
    LATTICE.to_netcdf(tmp_path / "like.nc")
    restore_file(tmp_path / "in.nc", tmp_path / "like.nc", tmp_path / "lattice.nc", "conservative")
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "lattice.nc")["t"], LATTICE["t"], atol=0.05)


def test_a_grid_mapping_may_be_a_dimension_as_in_icon_output():
    mapping = {"grid_mapping_name": "healpix", "healpix_nside": 4, "healpix_order": "nest"}
    dataset = xr.Dataset({"t": ("value", np.arange(192.0))}, {"crs": ("crs", [np.nan], mapping)})
    result = to_grid(dataset, Grid("healpix", 1))
    assert result.sizes == {"cell": 48}
    np.testing.assert_allclose(result["t"], 4 * np.arange(48) + 1.5)
