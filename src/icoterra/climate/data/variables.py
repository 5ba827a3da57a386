"""The names of temperature, precipitation and PET in files, and the user's overrides of names and units."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import xarray as xr

from icoterra.errors import InputError
from icoterra.io.conventions import parse_cell_methods

VARIABLES = ("tmp", "pre", "pet")
EXTREMES = ("tmx", "tmn")  # the mean daily maximum and minimum, whose mean is the fallback for tmp
TEMPERATURES = ("tmp", *EXTREMES)
VARIABLE_ALIASES = {
    "tmp": "tmp tas t2m 2t tavg tave tmean tg temp temperature air trefht mlytavg_norm",
    "tmx": "tmx tasmax tmax tx tmmx mlytmax_norm",
    "tmn": "tmn tasmin tmin tn tmmn mlytmin_norm",
    "pre": "pre pr prec precip prcp ppt rr tp precipitation prate prect prectot mtpr avg_tprate mlyprcp_norm",
    "pet": "pet eto et0 evspsblpot",
}
VARIABLE_BY_ALIAS = {alias: variable for variable, aliases in VARIABLE_ALIASES.items() for alias in aliases.split()}
# The columns of a station table that identify a value.
DATE_KEYS = ("date", "year", "month", "day", "day_of_year", "hour")
MONTH_KEYS = ("month", "date", "day_of_year")  # those that determine the month
KEY_COLUMNS = (*DATE_KEYS, "station", "lon", "lat")
_VARIABLE_BY_STANDARD_NAME = {
    "air_temperature": "tmp",
    "(lwe_thickness_of_|lwe_)?precipitation_(amount|flux|rate)": "pre",
    "water_potential_evapo(transpi)?ration_(amount|flux)": "pet",
}


def _normalize_keys(mapping: Mapping[str, str], extra_keys: Sequence[str] = ()) -> dict[str, str]:
    """Return `mapping` with each alias replaced by its variable. Keys are case-insensitive."""
    canonical_keys = VARIABLE_BY_ALIAS | {key: key for key in extra_keys}
    for key in mapping:
        if key.lower() not in canonical_keys:
            raise InputError(f"{key!r} is not one of the variables {', '.join([*VARIABLE_ALIASES, *extra_keys])}.")
    return {canonical_keys[key.lower()]: value for key, value in mapping.items()}


@dataclass(frozen=True)
class Overrides:
    """The names and units that the user gives, which take precedence over those in a file.

    Both mappings are keyed by `tmp`, `tmx`, `tmn`, `pre` or `pet`. `names` also takes the `KEY_COLUMNS`.
    """

    names: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", _normalize_keys(self.names, KEY_COLUMNS))
        object.__setattr__(self, "units", _normalize_keys(self.units))

    def get_unit(self, variable: str) -> str | None:
        """Return the unit given for `variable`, or None. The unit of tmp is the default for the extremes."""
        return self.units.get(variable) or (self.units.get("tmp") if variable in EXTREMES else None)

    def resolve_role(self, name: str, default_role: str | None) -> str | None:
        """Return the variable or key that the field or column `name` holds; `default_role` unless it is overridden."""
        for role, given_name in self.names.items():
            if given_name.strip().lower() == name.lower():
                return role
        is_reassigned = default_role in self.names or (default_role == "tmp" and set(EXTREMES) <= set(self.names))
        return None if is_reassigned else default_role


NO_OVERRIDES = Overrides()


def find_variables(fields: Mapping[str, xr.DataArray], overrides: Overrides) -> dict[str, list[str]]:
    """Return the names of the `fields` that could be each variable, by their name or else their `standard_name`."""
    candidates: dict[str, list[str]] = {}
    variable_by_name = {name: overrides.resolve_role(name, VARIABLE_BY_ALIAS.get(name.lower())) for name in fields}
    for name, values in fields.items():
        variable = variable_by_name[name]
        if not variable and name.lower() not in VARIABLE_BY_ALIAS:
            fallback = overrides.resolve_role(name, _match_standard_name(values))
            variable = None if fallback in variable_by_name.values() else fallback
        if variable:
            candidates.setdefault(variable, []).append(name)
    return candidates


def get_unique_field_name(variable: str, field_names: Sequence[str]) -> str:
    """Return the only one of `field_names`, which `find_variables` gave for `variable`, or raise `InputError`."""
    if len(field_names) > 1:
        raise InputError(
            f"{' and '.join(field_names)} could each be {variable}. Choose with --variable {variable}=NAME"
        )
    return field_names[0]


def _match_standard_name(values: xr.DataArray) -> str | None:
    standard_name = str(values.attrs.get("standard_name", ""))
    matches = (name for pattern, name in _VARIABLE_BY_STANDARD_NAME.items() if re.fullmatch(pattern, standard_name))
    variable = next(matches, None)
    description = " ".join([str(values.name).lower(), *(method for _, method in parse_cell_methods(values))])
    if not re.search("min|max|dtr|range|anom", description):
        return variable
    daily_extreme = re.search("(maximum|minimum) within days", description)  # as opposed to a month's extreme
    return {"maximum": "tmx", "minimum": "tmn"}[daily_extreme[1]] if daily_extreme and variable == "tmp" else None
