"""The `icoterra` command. Each subcommand imports its dependencies lazily, so that `--help` is fast."""

import atexit
import gc
import io
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

import typer

from icoterra.errors import InputError
from icoterra.memory import configure_malloc

if TYPE_CHECKING:
    from icoterra.climate.data.inputs import Request
    from icoterra.climate.data.variables import Overrides
    from icoterra.grid import Grid

app = typer.Typer(
    help="A reproducible workbench for deep learning on the globe.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_GRID_NAMES_HELP = (
    "fuller, isea, gnomonic, optimised, healpix, cubed-sphere, triacontahedron, hexagons, triangles, qtm, disdyakis "
    "or latlon."
)
_LEVEL_HELP = "0 to 10. Most grids have about 10 × 4^level cells."
_VARIABLE_HELP = (
    "The file's name for tmp, tmx, tmn, pre or pet; or a table's column for date, year, month, day, day_of_year, hour, "
    "station, lon or lat. May repeat."
)
GridNameArgument = Annotated[str, typer.Argument(metavar="NAME", help=_GRID_NAMES_HELP)]
LevelOption = Annotated[int, typer.Option(help=_LEVEL_HELP)]
WeightsOption = Annotated[
    Path | None, typer.Option(help="A weights.json of the four metrics, in place of the grid study's.")
]
AreaRatioOption = Annotated[
    float, typer.Option(help="The maximum ratio of the optimised grid's largest cell area to its smallest.")
]
TableFileOption = Annotated[Path, typer.Option(help="A .csv, .nc or .geojson file.")]
OrientationOption = Annotated[
    tuple[float, float, float],
    typer.Option(
        metavar="LON LAT TURN", help="The position of the grid's north pole, and the rotation about it, in degrees."
    ),
]
VariablesOption = Annotated[
    list[str] | None,
    typer.Option("--variable", metavar="tmp=NAME", help=_VARIABLE_HELP),
]
UnitsOption = Annotated[
    list[str] | None, typer.Option("--units", metavar="pre=UNIT", help="The unit of tmp, pre or pet. May repeat.")
]
ClimateFilesArgument = Annotated[
    list[Path] | None,
    typer.Argument(help="Station tables, a table of lon and lat, or NetCDF, Zarr or GeoTIFF files or directories."),
]
ModelOption = Annotated[
    Path | None, typer.Option(help="A classifier.safetensors to use in place of the shipped model.")
]
TypesOption = Annotated[str | None, typer.Option(help="12 (the default), 26, or biomes for land cover alone.")]
YearsOption = Annotated[
    tuple[int, int] | None,
    typer.Option(metavar="FIRST LAST", help="The years of a series to average; 1991 2020 if it has them."),
]
LocationOption = Annotated[
    tuple[float, float] | None,
    typer.Option(metavar="LON LAT", help="A place in the gridded files or, without files, on the model's map."),
]
PlaceOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help='A town in place of --at, such as Quito or "Mendoza, AR". May repeat.'),
]
ElevationOption = Annotated[
    float | None,
    typer.Option(metavar="METRES", help="The elevation of --at or --place. By default, the town's or the terrain's."),
]
SelectOption = Annotated[
    list[str] | None, typer.Option(metavar="AXIS=VALUE", help="One value of an axis such as scenario. May repeat.")
]
RegionOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME|FILE", help="A country's English name or ISO code, or a GeoJSON file. May repeat."),
]
SeaOption = Annotated[bool, typer.Option("--sea", help="Count and draw water too, not only land.")]
PeriodOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="AXIS=VALUE", help="The subset to use, such as period=2080-2099 or years=1961-1990. May repeat."
    ),
]


def _parse_key_values(arguments: list[str] | None, option: str, example: str) -> dict[str, str]:
    """Parse the repeated `KEY=VALUE` arguments of `option`. `example` is for the error message."""
    values = {}
    for argument in arguments or []:
        key, _, value = argument.partition("=")
        if not value:
            raise InputError(f"{option} must be KEY=VALUE, as in {example}; got {argument!r}.")
        values[key] = value
    return values


def _parse_overrides(variables: list[str] | None, units: list[str] | None) -> "Overrides":
    from icoterra.climate.data.variables import Overrides

    return Overrides(
        _parse_key_values(variables, "--variable", "tmp=air"), _parse_key_values(units, "--units", "pre=mm/day")
    )


def _build_request(
    files: list[Path] | None,
    years: tuple[int, int] | None,
    overrides: "Overrides",
    select: list[str] | None,
    location: tuple[float, float] | None,
    places: list[str] | None,
    elevation: float | None,
) -> "Request":
    from icoterra.climate.data.inputs import Request

    selection = _parse_key_values(select, "--select", "scenario=ssp585")
    return Request(files, years, overrides, selection, location, places or None, elevation)


def _build_grid(
    name: str, level: int, orientation: tuple[float, float, float], weights: Path | None, max_area_ratio: float
) -> "Grid":
    from icoterra.grid import Orientation
    from icoterra.grid.grid import build_grid

    if weights and name.lower() != "optimised":
        raise InputError(f"--weights applies only to the optimised grid; got the grid {name!r}.")
    return build_grid(name.lower(), level, Orientation(*orientation), weights, max_area_ratio)


@app.command()
def init(
    directory: Annotated[
        Path, typer.Argument(help="The project's directory. It may exist, but no file in it is replaced.")
    ],
) -> None:
    """Create a project in which `dvc repro` runs the installed package."""
    from icoterra.pipeline.project import init_project

    init_project(directory)
    print(f"Created a project in {directory}. Go there, and run `dvc repro`.")


@app.command()
def upgrade() -> None:
    """Upgrade the project in this directory to the installed release."""
    from icoterra.pipeline.upgrade import upgrade_project

    print("\n".join(upgrade_project()))


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A network from build/train.")],
    files: Annotated[list[Path], typer.Argument(help="Images, a series of fields or .npy arrays, as its task needs.")],
    out: Annotated[Path | None, typer.Option(help="A .csv file for images, or else a .nc file.")] = None,
    network: Annotated[str | None, typer.Option(help="For your own network: my_model.py:build.")] = None,
    accept_changed_code: Annotated[
        bool,
        typer.Option("--accept-changed-code", help="Use --network even if its outputs differ from the saved ones."),
    ] = False,
    steps: Annotated[int | None, typer.Option(help="For fields: the steps of the forecast from each start.")] = None,
    start: Annotated[str | None, typer.Option(help="For fields: the earliest start, such as 2026-05-17T06.")] = None,
) -> None:
    """Apply a trained network to new files."""
    from icoterra.cli.predict import predict_files

    predict_files(model, files, out, network, accept_changed_code, steps, start)


@app.command()
def grid(
    name: GridNameArgument,
    level: LevelOption,
    out: TableFileOption,
    metrics: Annotated[bool, typer.Option("--metrics", help="Add each cell's quality metrics.")] = False,
    orientation: OrientationOption = (0, 90, 0),
    weights: WeightsOption = None,
    max_area_ratio: AreaRatioOption = 1.5,
) -> None:
    """Write a grid's cells, one per row."""
    from icoterra.grid import export

    export.check_suffix(out)
    sphere_grid = _build_grid(name, level, orientation, weights, max_area_ratio)
    export.write_table(sphere_grid, export.build_cell_table(sphere_grid, metrics), out)


@app.command()
def features(
    name: GridNameArgument,
    level: LevelOption,
    out: TableFileOption,
    fov: Annotated[float, typer.Option(help="The field of view, in degrees.")] = 100,
    orientation: OrientationOption = (0, 90, 0),
    weights: WeightsOption = None,
    max_area_ratio: AreaRatioOption = 1.5,
) -> None:
    """Write the 14 field-of-view features, one viewpoint per row."""
    from icoterra.grid import export

    export.check_suffix(out)
    sphere_grid = _build_grid(name, level, orientation, weights, max_area_ratio)
    export.write_table(sphere_grid, export.build_feature_table(sphere_grid, fov), out)


@app.command()
def regrid(
    file: Annotated[Path, typer.Argument(help="A NetCDF, Zarr or GeoTIFF, or a result of this command.")],
    out: Annotated[Path, typer.Option(help="A .nc file.")],
    grid: Annotated[str | None, typer.Option(help=_GRID_NAMES_HELP)] = None,
    level: Annotated[int | None, typer.Option(help=_LEVEL_HELP)] = None,
    like: Annotated[Path | None, typer.Option(help="Regrid back to this file's lattice and missing values.")] = None,
    mesh: Annotated[Path | None, typer.Option(help="The ICON or MPAS grid file, if FILE lacks its mesh.")] = None,
    mean: Annotated[list[str] | None, typer.Option(help="A variable to average by area. May repeat.")] = None,
    amount: Annotated[list[str] | None, typer.Option(help="A variable whose sum is conserved. May repeat.")] = None,
    classes: Annotated[list[str] | None, typer.Option("--class", help="A variable of class codes. May repeat.")] = None,
    bilinear: Annotated[
        bool, typer.Option("--bilinear", help="Interpolate bilinearly, which does not conserve totals.")
    ] = False,
    orientation: OrientationOption = (0, 90, 0),
    weights: WeightsOption = None,
    max_area_ratio: AreaRatioOption = 1.5,
) -> None:
    """Regrid fields onto a grid, as UGRID, or back to a lattice."""
    from icoterra.cli.regrid import regrid_file, restore_file
    from icoterra.files import check_outputs

    check_outputs([file, like or file, mesh or file], {out: (".nc",)})
    method: Literal["conservative", "bilinear"] = "bilinear" if bilinear else "conservative"
    if like:
        kind_options = {"--mean": mean, "--amount": amount, "--class": classes}
        grid_options = {"--grid": grid, "--level": level, "--mesh": mesh, **kind_options}
        if conflicting := [option for option, value in grid_options.items() if value or value == 0]:
            raise InputError(f"--like regrids back to a lattice, and cannot be combined with {conflicting[0]}.")
        restore_file(file, like, out, method)
    elif not grid or level is None:
        raise InputError("Give --grid and --level to regrid onto a grid, or only --like to regrid back to a lattice.")
    else:
        sphere_grid = _build_grid(grid, level, orientation, weights, max_area_ratio)
        regrid_file(file, sphere_grid, out, {"mean": mean, "amount": amount, "class": classes}, method, mesh)


@app.command()
def orient(
    region: Annotated[Path, typer.Argument(help="GeoJSON polygons, or a NetCDF mask.")],
    grid: Annotated[str, typer.Option(help=_GRID_NAMES_HELP)] = "fuller",
    level: Annotated[int, typer.Option(help="2 to 8.")] = 5,
    variable: Annotated[str | None, typer.Option(help="The name of the mask, in a file with several fields.")] = None,
    seam_weight: Annotated[
        float, typer.Option(min=0, help="The weight of seams in the cost. The four metrics' weights add up to 1.")
    ] = 1,
    plot: Annotated[Path | None, typer.Option(help="A .png, .pdf or .svg file for the maps before and after.")] = None,
    weights: WeightsOption = None,
    max_area_ratio: AreaRatioOption = 1.5,
) -> None:
    """Find the orientation that gives a region the grid's best part, and the fewest seams."""
    from icoterra.cli.orient import orient_grid

    grid_weights = weights if grid.lower() == "optimised" else None
    sphere_grid = _build_grid(grid, level, (0, 90, 0), grid_weights, max_area_ratio)
    orient_grid(region, sphere_grid, weights, seam_weight, variable, plot)


@app.command()
def weights(
    table: Annotated[Path, typer.Argument(help="A table of the target, numeric features, and lon and lat if known.")],
    target: Annotated[str, typer.Option(help="The column to explain.")],
    out: Annotated[Path, typer.Option(help="A directory for weights.json and the figures.")],
    control: Annotated[
        list[str] | None, typer.Option(help="A column to compare the features with. May repeat.")
    ] = None,
    min_correlation: Annotated[
        float,
        typer.Option(min=0, max=1, help="Drop features that correlate less with the target; the grid study used 0.4."),
    ] = 0,
    seed: Annotated[int, typer.Option(min=0, max=2**31)] = 0,
) -> None:
    """Estimate the weights of any table's features with a random forest."""
    from icoterra.cli.weights import compute_feature_weights

    compute_feature_weights(table, target, out, control or [], min_correlation, seed)


@app.command()
def classify(
    files: ClimateFilesArgument = None,
    at: LocationOption = None,
    place: PlaceOption = None,
    elevation: ElevationOption = None,
    out: Annotated[Path | None, typer.Option(help="A .csv, .nc or .tif file. Without it, a table is printed.")] = None,
    plot: Annotated[Path | None, typer.Option(help="A .png, .pdf or .svg file for climographs or maps.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Explain each station's climate type.")] = False,
    region: RegionOption = None,
    sea: SeaOption = False,
    model: ModelOption = None,
    types: TypesOption = None,
    years: YearsOption = None,
    select: SelectOption = None,
    variables: VariablesOption = None,
    units: UnitsOption = None,
) -> None:
    """Give the climate type, Köppen class and land cover of a place, of stations or of gridded normals."""
    from icoterra.cli.classify import classify_request
    from icoterra.climate.regions import load_region

    request = _build_request(files, years, _parse_overrides(variables, units), select, at, place, elevation)
    if region:
        request = replace(request, region=load_region(region, sea))
    classify_request(request, out, plot, model, types, explain, sea)


@app.command()
def change(
    before_path: Annotated[
        Path, typer.Argument(metavar="BEFORE", help="Gridded normals or a series: a file or directory.")
    ],
    after_path: Annotated[Path, typer.Argument(metavar="AFTER", help="The same, on the same lattice.")],
    out: Annotated[Path, typer.Option(help="A directory for the maps and tables.")],
    before: PeriodOption = None,
    after: PeriodOption = None,
    onto: Annotated[Path | None, typer.Option(help="Observed normals, to which the change is added.")] = None,
    allow_period_mismatch: Annotated[
        bool, typer.Option("--allow-period-mismatch", help="Accept --onto normals of other years than BEFORE.")
    ] = False,
    region: RegionOption = None,
    sea: SeaOption = False,
    model: ModelOption = None,
    types: TypesOption = None,
    variables: VariablesOption = None,
    units: UnitsOption = None,
) -> None:
    """Map where climate types and Köppen classes change, and tabulate the areas affected."""
    from icoterra.cli.change import compare_periods
    from icoterra.climate.changes import ChangeOptions
    from icoterra.climate.regions import load_region

    selections = (
        _parse_key_values(before, "--before", "years=1961-1990"),
        _parse_key_values(after, "--after", "period=2080-2099"),
    )
    overrides = _parse_overrides(variables, units)
    options = ChangeOptions(onto, allow_period_mismatch, load_region(region, sea) if region else None, sea)
    compare_periods((before_path, after_path), selections, overrides, out, options, model, types)


@app.command()
def analogues(
    files: ClimateFilesArgument = None,
    at: LocationOption = None,
    place: PlaceOption = None,
    elevation: ElevationOption = None,
    count: Annotated[int, typer.Option(help="How many places to list for each station.")] = 5,
    apart: Annotated[float, typer.Option(help="The minimum distance between two listed places, in km.")] = 300,
    out: Annotated[Path | None, typer.Option(help="A .csv file. Without it, the table is printed.")] = None,
    plot: Annotated[Path | None, typer.Option(help="A .png, .pdf or .svg file for the maps.")] = None,
    model: ModelOption = None,
    types: TypesOption = None,
    years: YearsOption = None,
    select: SelectOption = None,
    variables: VariablesOption = None,
    units: UnitsOption = None,
) -> None:
    """List and map the places whose climate today is most like each station's."""
    from icoterra.cli.analogues import list_analogues

    request = _build_request(files, years, _parse_overrides(variables, units), select, at, place, elevation)
    list_analogues(request, out, plot, model, types, count, apart)


@app.command()
def preset(
    name: Annotated[str, typer.Argument(help="demo, laptop, scratch, pretrained, paper-grids or paper.")],
) -> None:
    """Rewrite the values in params.yaml, and print what changed."""
    from icoterra.pipeline.presets import apply_preset

    print("\n".join(apply_preset(name.lower())) or f"params.yaml already holds the {name} values.")


@app.command(hidden=True)
def stage(
    name: str, item: Annotated[str, typer.Argument()] = "", experiment: Annotated[str, typer.Argument()] = ""
) -> None:
    """Run one stage of dvc.yaml. DVC calls this."""
    from icoterra.pipeline.preload import STAGES_WITH_WORKERS, preload_stage
    from icoterra.pipeline.stage import run_stage
    from icoterra.pipeline.workers import start_fork_server

    preload_stage(name)
    if name in STAGES_WITH_WORKERS:
        start_fork_server()
    run_stage(name, item, experiment)


def _disable_unused_imports() -> None:
    """Skip slow optional imports: Dask serves only stages and user-defined code, and `regrid` reads no table."""
    command = sys.argv[1] if sys.argv[1:] else ""
    if "pandas" in sys.modules or command in ("stage", "predict"):
        return
    names = ["dask", "distributed", "pyarrow"] if command == "regrid" else ["dask", "distributed"]
    sys.modules.update(dict.fromkeys(names, cast(Any, None)))


def main() -> None:
    """Run the command line. An input or file error exits with status 1 and a one-line message."""
    _disable_unused_imports()
    if "numpy" not in sys.modules and sys.argv[1:2] != ["stage"]:
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # idle threads spin for 2**20 cycles, not for 0.1 s
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does; an ASCII terminal has no ö
    configure_malloc(2**25)
    gc.set_threshold(200_000)  # imports create up to a million objects; frequent collections would take seconds
    atexit.register(gc.freeze)  # otherwise, collecting the libraries' objects at exit takes up to a second
    try:
        app()
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: out of memory.")
