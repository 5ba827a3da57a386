"""`icoterra regrid`."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from icoterra.errors import InputError, prefix_errors
from icoterra.fields import regrid, ugrid
from icoterra.fields.block_regridder import Method
from icoterra.fields.cell_order import extract_grid_fields
from icoterra.fields.kinds import Kind
from icoterra.fields.regridder import regrid_to_grid, regrid_to_lattice
from icoterra.fields.sources import find_described_grid, find_source_fields
from icoterra.grid import Grid
from icoterra.io.datasets import open_dataset
from icoterra.io.output import open_netcdf_output


def regrid_file(
    path: Path,
    grid: Grid,
    output_path: Path,
    names_by_kind: Mapping[Kind, list[str] | None],
    method: Method,
    mesh_path: Path | None = None,
) -> None:
    """Write the fields in `path` on `grid`, as UGRID. `names_by_kind` lists the variables declared as each kind."""
    kind_by_name = _invert_declared_kinds(names_by_kind)
    attributes = ugrid.build_field_attributes(grid)
    with prefix_errors(path), open_dataset(path) as dataset:
        fields, cells, remainder = find_source_fields(dataset, mesh_path)
        rules = regrid.resolve_rules(fields, kind_by_name, method)
        with open_netcdf_output(output_path, ugrid.attach_mesh(remainder, grid)) as output:
            for name, field in fields.items():
                regrid_to_grid(field, grid, rules[name], output, attributes, cells)


def restore_file(path: Path, like_path: Path, output_path: Path, method: Method) -> None:
    """Write the fields of the UGRID or HEALPix file `path` on the lattice of `like_path`, with its missing values."""
    with ExitStack() as stack:
        with prefix_errors(path):
            dataset = stack.enter_context(open_dataset(path))
            grid = None if ugrid.has_mesh(dataset) else find_described_grid(dataset)
            if grid is None:
                grid, dataset = ugrid.read_ugrid(dataset)
            fields = extract_grid_fields(dataset, grid)
            rules = regrid.resolve_rules(fields, None, method)
        with prefix_errors(like_path):
            like_dataset = stack.enter_context(open_dataset(like_path))
            field_templates = regrid.select_templates(fields, like_dataset)
            output_template = regrid.build_lattice_dataset(dataset, field_templates.values(), like_dataset)
        with prefix_errors(f"{path} and {like_path}"), open_netcdf_output(output_path, output_template) as output:
            for name, field in fields.items():
                regrid_to_lattice(field, grid, field_templates[name], rules[name], output)


def _invert_declared_kinds(names_by_kind: Mapping[Kind, list[str] | None]) -> dict[str, Kind]:
    kind_by_name: dict[str, Kind] = {}
    for kind, names in names_by_kind.items():
        for name in names or []:
            if kind_by_name.setdefault(name, kind) != kind:
                raise InputError(
                    "A variable can have only one of --mean, --amount and --class; "
                    f"got --{kind_by_name[name]} and --{kind} for {name}."
                )
    return kind_by_name
