import doctest
import inspect
import json
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
import torch
import xarray as xr
from PIL import Image

import icoterra.nn
from icoterra import Grid
from icoterra.experiments.bundle import save_bundle
from icoterra.experiments.tasks.fields.task import FieldTask
from icoterra.experiments.tasks.images.task import ImageTask
from icoterra.grid.sphere import view_frames
from icoterra.registry import load_component

ROOT = Path(__file__).parents[1]


def read_blocks(page, language="python"):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"))


@pytest.mark.slow
def test_the_readme_examples_give_what_they_promise(cli, capsys):
    (command,) = re.findall(r"(?m)^icoterra (classify[^#]*)", read_blocks("README.md", "sh")[0])
    status, output, _ = cli(*command.split())
    assert status == 0
    assert "Cfb" in output  # Paris
    (example,) = read_blocks("README.md")
    assert len([line for line in example.splitlines() if line]) == 5
    exec(example.replace("steps=200", "steps=60, level=3, seeds=2, task_options={'degree': 6, 'step': 0.3}"), {})
    errors = re.findall(r"([\d.]+)% on ([a-z]+)", capsys.readouterr().out)
    assert {grid for _, grid in errors} == {"fuller", "hexagons", "latlon"}
    assert all(0 < float(percent) < 50 for percent, _ in errors)


@pytest.mark.slow
def test_the_python_examples_give_the_shapes_and_values_that_they_state(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(read_blocks("docs/python.md"))
    names = {}
    exec(code, names)
    assert "Af" in capsys.readouterr().out  # 27 °C and 220 mm in every month
    stated_shapes = re.findall(r"(?m)^(grid\.\w+) +# (\([\d, ]+\))", code)
    assert len(stated_shapes) == 4
    for expression, shape in stated_shapes:
        assert str(eval(expression, names).shape) == shape
    np.testing.assert_allclose(names["grid"].centres[names["cell"]], [2.35, 48.85], atol=2)
    field = names["field"]
    lattice_means = field.weighted(np.cos(np.radians(field["lat"]))).mean(["lat", "lon"])
    np.testing.assert_allclose(names["total"] / names["grid"].areas.sum(), lattice_means, rtol=1e-4)
    assert names["counts"].sum() == 2
    assert names["logits"].shape == (2, 21)


def test_the_region_example_adds_up_to_icelands_land(capsys):
    (example,) = read_blocks("docs/regions.md")
    names = {}
    exec(example, names)
    assert "km2" in capsys.readouterr().out
    assert icoterra.tabulate_areas(names["maps"])["km2"].sum() == pytest.approx(100_250, rel=0.02)


def test_the_conversion_example_prints_what_it_states(capsys):
    (example,) = read_blocks("docs/converting.md")
    exec(example, {})
    assert capsys.readouterr().out.strip() == example.rpartition("# ")[2].strip()


def test_the_example_of_compare_grids_gives_errors_with_intervals_and_maps(example_directory, capsys):
    names = {}
    exec(next(block for block in read_blocks("docs/experiments.md") if "compare_grids(build" in block), names)
    result = names["result"]
    assert result.verdict in capsys.readouterr().out
    assert result.table.eval("0 <= low < error < high < 1").all()
    root_mean_square = np.average(result.maps["fuller"] ** 2, weights=Grid("fuller", 3).areas) ** 0.5
    assert root_mean_square == pytest.approx(result.table.loc["fuller", "error"], rel=0.02)


@pytest.mark.slow
def test_the_commands_write_or_print_their_results(cli, tmp_path, monkeypatch, planet, classifier):
    monkeypatch.chdir(tmp_path)
    months = np.arange(1, 13)
    pd.DataFrame({"month": months, "tmp": 10 - months, "pre": 50}).to_csv("stations.csv", index=False)
    planet[0].isel(period=0, drop=True).to_netcdf("normals.nc")
    series = planet[0].isel(period=0, drop=True, lat=slice(60, 70), month=np.tile(months - 1, 30)).rename(month="time")
    Path("series").mkdir()
    series["tmp"] += np.random.default_rng(0).normal(0, 1, series["tmp"].shape)
    series["pre"] *= np.random.default_rng(0).uniform(0.9, 1.1, series["pre"].shape)
    series.drop_vars("pet").assign_coords(time=pd.date_range("1991", periods=360, freq="MS")).to_netcdf("series/all.nc")
    warming = xr.DataArray([0, 3], {"period": ["2015-2034", "2080-2099"]})
    model = planet[0].isel(period=0, drop=True)
    model.assign(tmp=(model["tmp"] + warming).assign_attrs(model["tmp"].attrs)).to_netcdf("scenarios.nc")
    model.expand_dims(period=["1981-2010"]).to_netcdf("historical.nc")
    Path("photos").mkdir()
    Image.new("RGB", (40, 30), "teal").save("photos/teal.png")
    grid = Grid("isea", 2)
    for name, task, network in (("images", ImageTask(grid), "scnn"), ("forecast", FieldTask(grid, "series"), "dense")):
        built = load_component("network", network)(grid, task.in_channels, task.out_channels)
        save_bundle(Path(f"{name}.safetensors"), built, task, network, {})
    classifier.save(Path("classifier.safetensors"))
    table = pd.DataFrame(np.random.default_rng(0).random((80, 2)), columns=["cwm_mean", "dis_mean"])
    table.assign(accuracy=table.sum(axis=1)).to_csv("table.csv", index=False)
    Path("region.geojson").write_text(shapely.to_geojson(shapely.box(-10, 35, 40, 70)))
    mesh = runpy.run_path(str(ROOT / "tests/fields/test_meshes.py"))
    mesh["build_icon"](mesh["build_triangles"](1)).to_netcdf("icon_grid.nc")
    xr.Dataset({"tas": ("ncells", np.arange(80.0), {"units": "K"})}).to_netcdf("icon_output.nc")
    lines = re.findall(r"(?m)^icoterra ([^#\n]*)", (ROOT / "docs/commands.md").read_text("utf-8"))
    assert len(lines) > 10
    for line in lines:
        status, output, error = cli(*shlex.split(line.replace("healpix --level 7", "healpix --level 2")))
        assert status == 0, (line, error)
        paths = [Path(name) for name in re.findall(r"--(?:out|plot) (\S+)", line)]
        assert paths or output.strip(), line
        assert all(any(path.iterdir()) if path.is_dir() else path.stat().st_size > 100 for path in paths), line
    assert pd.read_csv("classes.csv").filter(like="probability").sum(axis=1).tolist() == pytest.approx([1])
    assert pd.read_csv("types.csv")["koppen"].tolist() == ["ET"]  # its warmest month has 9 °C
    assert len(pd.read_csv("features.csv")) == len(Grid("fuller", 5))
    weights = json.loads(Path("analysis/weights.json").read_bytes())["weights"]
    assert weights["cwm"]["value"] == pytest.approx(0.5, abs=0.2)  # the target is the sum of two like features
    original, round_trip = (xr.load_dataset(name)["tmp"] for name in ("normals.nc", "back.nc"))
    assert float(abs(round_trip - original).mean()) < 1  # °C


def test_every_link_has_its_file_and_heading():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("src/**/README.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall("(?m)^#+ (.*)", target.read_text("utf-8"))
                anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]
                assert anchor in anchors, (page, anchor)


def test_the_results_page_is_rendered_from_the_figures():
    results = json.loads((ROOT / "docs/results.json").read_bytes())
    render_page = runpy.run_path(str(ROOT / "benchmarks/results.py"))["render_page"]
    assert render_page(results) == (ROOT / "docs/results.md").read_text("utf-8")
    assert set(results["provenance"]) == set(results) - {"format", "provenance", "sections"}


@pytest.fixture
def run_tutorial(cli, tmp_path, monkeypatch, capsys):
    """A function that runs a tutorial's blocks in order, and returns its variables and what it printed."""
    monkeypatch.chdir(tmp_path)

    def run_blocks(page, replacements=()):
        text = (ROOT / page).read_text("utf-8")
        for old, new in replacements:
            text = text.replace(old, new)
        names = {}
        printed = ""
        for language, block in re.findall(r"(?s)```(\w+)\n(.*?)```", text):
            if language == "python":
                exec(block, names)
                printed += capsys.readouterr().out
                continue
            for line in block.splitlines():
                status, output, error = cli(*line.split()[1:])
                assert status == 0, (line, error)
                printed += output
        return names, printed

    return run_blocks


@pytest.mark.slow
def test_the_grid_tutorial_shows_that_latlon_errs_most_near_the_poles(run_tutorial):
    names, printed = run_tutorial("docs/tutorial-grids.md")
    result = names["result"]
    assert result.verdict in printed
    assert result.table["error"].idxmax() == "latlon"
    errors = result.maps["latlon"]
    assert errors[abs(errors["lat"]) > 70].mean() > errors[abs(errors["lat"]) < 50].mean()
    assert Image.open("latlon-error.png").width > 500


@pytest.mark.slow
def test_the_forecast_tutorial_ranks_five_grids_and_beats_persistence_on_travelling_waves(run_tutorial):
    axes = {"time": pd.date_range(end="2026-05-17T06", periods=130, freq="6h")}
    axes |= {"lat": np.arange(-78.75, 90, 22.5), "lon": np.arange(0, 360, 22.5)}
    step, lat, lon = np.meshgrid(np.arange(130), *np.radians([axes["lat"]]), np.radians(axes["lon"]), indexing="ij")
    names = ("t2m", "u10", "v10", "tcc")
    waves = {name: (list(axes), 2 + np.cos(lat) * np.cos(lon - 0.3 * step + index)) for index, name in enumerate(names)}
    xr.Dataset(waves, axes).to_netcdf("weather.nc")
    smaller = [("level=4", "level=2"), ("steps=1000", "steps=30, seeds=1")]
    names, printed = run_tutorial("docs/tutorial-forecast.md", smaller)
    result = names["result"]
    assert result.verdict in printed
    assert len(result.table) == 5
    assert (result.table["error"] < result.metrics["persistence_error"] / 2).all()
    assert dict(names["error"].sizes) == {"time": 1, "prediction_timedelta": 20, "lat": 8, "lon": 16}
    forecast = xr.load_dataset("forecast.nc", decode_timedelta=True)
    assert forecast["valid_time"][-1, -1] == np.datetime64("2026-05-22T06")


def test_the_climate_tutorial_moves_area_between_types(run_tutorial):
    _, printed = run_tutorial("docs/tutorial-climate.md")
    assert "difference" in printed
    moves = pd.read_csv("change/types.csv")
    region_km2 = 6371.007**2 * np.radians(30) * (np.sin(np.radians(56)) - np.sin(np.radians(38)))
    assert moves["km2"].sum() == pytest.approx(region_km2, rel=0.001)
    assert moves.query("before == after")["km2"].sum() < 0.9 * region_km2


def test_the_reference_is_rendered_from_the_docstrings():
    rendered = runpy.run_path(str(ROOT / "docs/reference.py"))["render_page"]()
    assert rendered == (ROOT / "docs/reference.md").read_text("utf-8")
    assert str(ROOT) not in rendered


def read_guides():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    return "\n".join(page.read_text("utf-8") for page in pages if page.name != "reference.md")


def read_reference_entries():
    return dict(re.findall(r"(?ms)^### (\w+)\n(.*?)(?=^#{2,3} |\Z)", (ROOT / "docs/reference.md").read_text("utf-8")))


def test_the_reference_has_every_function_and_class_that_the_guides_use():
    guides = read_guides()
    names = set(re.findall(r"\bicoterra\.(?:nn\.)?(?!nn\b|grid\b|_)(\w+)", guides))
    names |= set(re.findall(r"`((?:Sphere|From|To)[A-Z]\w+)", guides))
    for imported in re.findall(r"(?m)^from icoterra\S* import (.*)", guides):
        names |= set(imported.split(", "))
    assert {"compare_grids", "optimise", "SphereShapeConv"} <= names
    assert names - set(read_reference_entries()) == set()


@pytest.mark.parametrize(
    ("variable_pattern", "class_names", "other_names"),
    [
        ("[Gg]rid|healpix", ["Grid"], {"fov", "optimise", "py", "sphere"}),  # a key of params.yaml, and modules
        (
            "Task|self",
            ["Task"],
            {"colours", "labels", "read_colours", "read_labels", "sample_centres"},
        ),  # the example's
        ("result", ["Comparison", "Change"], set()),
        ("network|\\w+Net", ["GridNetwork", "ConvertedNetwork", "LiftedResNet"], {"safetensors"}),  # a file's suffix
        ("samples", ["Samples"], set()),
    ],
)
def test_the_reference_has_every_member_that_the_guides_use(variable_pattern, class_names, other_names):
    members = set(re.findall(rf"\b(?:{variable_pattern})\.([a-z_]+)", read_guides())) - other_names
    entries = "".join(read_reference_entries()[name] for name in class_names)
    documented = set(re.findall(r"(?m)^(?:- `|#### )(?:\w+\.)?(\w+)", entries))
    assert members
    assert members - documented == set()


@pytest.mark.parametrize("name", icoterra.nn.__all__)
def test_each_layers_docstring_names_its_arguments_and_has_an_example_that_runs(name):
    member = getattr(icoterra.nn, name)
    text = inspect.getdoc(member)
    arguments = set(inspect.signature(member).parameters) - {"device", "dtype"}
    assert [argument for argument in arguments if not re.search(rf"\b{argument}[:`]", text)] == []
    (example,) = doctest.DocTestParser().get_examples(text)
    names = {"grid": Grid("fuller", 4), "torch": torch, "nn": torch.nn, "view_frames": view_frames}
    exec(example.source, vars(icoterra.nn) | names)


def test_the_changelog_opens_with_this_release():
    assert re.search(r"(?m)^## ([\d.]+)", (ROOT / "CHANGELOG.md").read_text("utf-8"))[1] == icoterra.__version__
