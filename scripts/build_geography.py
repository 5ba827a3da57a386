"""Builds the shipped land mask and country outlines: python scripts/build_geography.py COVER COUNTRIES

COVER is MCD12C1's majority IGBP class of 2019, as a GeoTIFF of 0.05°.
COUNTRIES is countries-10m.json from the npm package world-atlas 2.0.2, which holds Natural Earth 4.1.0.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import rasterio
import shapely
from babel import Locale
from babel.core import get_global

from icoterra.climate.countries import COUNTRIES_FILE
from icoterra.climate.land import MASK_FILE, MASK_LAT_EDGES, MASK_LON_EDGES
from icoterra.fields.coverage import compute_coverage, extract_segments
from icoterra.io.geojson import fill_ring, merge_polygons

IGBP_WATER = 0
POLAR_LIMIT = -86  # degrees; MODIS has water around the South Pole, where it has no observations
# Natural Earth's units that have no code of their own, by the ISO 3166 code that covers them.
CODES_BY_UNIT = {
    "Baikonur": "KZ",
    "Coral Sea Is.": "AU",
    "Cyprus U.N. Buffer Zone": "CY",
    "Indian Ocean Ter.": "CC",
    "Kosovo": "XK",
    "N. Cyprus": "CY",
    "Somaliland": "SO",
    "USNB Guantanamo Bay": "CU",
}
# Polygons that ISO 3166 lists under another code: (Natural Earth's code, ISO's code, a box that contains them).
REASSIGNED_POLYGONS = [
    ("FR", "GF", (-55, 1, -51, 7)),
    ("FR", "GP", (-62, 15.5, -60, 17)),
    ("FR", "MQ", (-62, 14, -60, 15.2)),
    ("FR", "RE", (55, -22, 56, -20)),
    ("FR", "YT", (44, -14, 46, -12)),
    ("NL", "BQ", (-69, 11, -62, 18)),
    ("NO", "SJ", (-10, 70, -7, 72)),
    ("NO", "SJ", (0, 74, 40, 82)),
    ("NO", "BV", (2, -55, 4, -54)),
    ("NZ", "TK", (-173, -10, -171, -8)),
    ("CC", "CX", (105, -11, 106, -10)),
    ("RU", "UA", (32, 44, 36.7, 46.5)),
]
WESTERN_SAHARA_LIMIT = 27 + 40 / 60  # degrees north; Natural Earth draws the line of control instead
SOVEREIGN_CODES = {"FR", "NL", "NO", "NZ"}  # a result for one of these names the parts that it leaves out
# Names that precede those of the Unicode CLDR and of Natural Earth.
EXTRA_NAMES = {
    "BN": ["Brunei", "Brunei Darussalam"],
    "CD": ["Democratic Republic of the Congo", "DR Congo", "DRC", "Congo"],
    "CG": ["Republic of the Congo"],
    "CI": ["Côte d’Ivoire", "Ivory Coast"],
    "CZ": ["Czechia", "Czech Republic"],
    "FM": ["Micronesia", "Federated States of Micronesia"],
    "GB": ["United Kingdom", "UK"],
    "HK": ["Hong Kong"],
    "KP": ["North Korea", "Korea"],
    "KR": ["South Korea", "Republic of Korea", "Korea"],
    "MM": ["Myanmar", "Burma"],
    "MO": ["Macao", "Macau"],
    "PS": ["Palestine"],
    "RU": ["Russia", "Russian Federation"],
    "SZ": ["Eswatini", "Swaziland"],
    "TL": ["Timor-Leste", "East Timor"],
    "VC": ["Saint Vincent and the Grenadines"],
}


def read_units(topology: dict) -> list[tuple[str | None, str, list[shapely.Polygon]]]:
    """Return the numeric ISO code, the name and the polygons of each unit in a TopoJSON `topology`."""
    transform = topology["transform"]
    arcs = [(np.cumsum(arc, axis=0) * transform["scale"] + transform["translate"]).round(9) for arc in topology["arcs"]]

    def fill_arcs(indices: list[int]) -> shapely.Geometry:
        points = np.concatenate([arcs[index] if index >= 0 else arcs[~index][::-1] for index in indices])
        return fill_ring(points, is_wrapped=True) if len(points) > 3 else shapely.MultiPolygon()

    units = []
    for unit in topology["objects"]["countries"]["geometries"]:
        polygons = []
        for exterior, *holes in unit["arcs"] if unit["type"] == "MultiPolygon" else [unit["arcs"]]:
            polygon = fill_arcs(exterior).difference(merge_polygons([fill_arcs(hole) for hole in holes]))
            polygons += [part for part in shapely.get_parts(polygon) if part.area]
        units.append((unit.get("id"), unit["properties"]["name"], polygons))
    return units


def group_countries(topology: dict) -> dict[str, tuple[list[str], shapely.MultiPolygon]]:
    """Return the names and the border of each country, by its alpha-2 code or, if it has none, by its name."""
    code_aliases = get_global("territory_aliases")
    polygons_by_code = defaultdict(list)
    unit_names = defaultdict(list)
    for number, name, polygons in read_units(topology):
        code = code_aliases[number][0] if number else CODES_BY_UNIT.get(name, name)
        if name not in CODES_BY_UNIT and not unit_names[code]:
            unit_names[code].append(name)
        for polygon in polygons:
            targets = [
                new for old, new, box in REASSIGNED_POLYGONS if old == code and shapely.box(*box).covers(polygon)
            ]
            polygons_by_code[targets[0] if targets else code].append(polygon)
    morocco = merge_polygons(polygons_by_code["MA"])
    polygons_by_code["MA"] = [shapely.clip_by_rect(morocco, -180, WESTERN_SAHARA_LIMIT, 180, 90)]
    polygons_by_code["EH"].append(shapely.clip_by_rect(morocco, -180, -90, 180, WESTERN_SAHARA_LIMIT))
    english_names = Locale("en").territories
    countries = {}
    for code, polygons in sorted(polygons_by_code.items()):
        alpha3_codes = [key for key, codes in code_aliases.items() if codes == [code] and key.isalpha() and key[2:]]
        english_name = english_names.get(code, code).replace("&", "and")
        names = [*EXTRA_NAMES.get(code, []), english_name, *unit_names[code], code, *alpha3_codes]
        countries[code] = list(dict.fromkeys(names)), merge_polygons(polygons)
    return {code: (names, border) for code, (names, border) in countries.items() if border.area}


def encode_countries(countries: dict, transform: dict) -> dict[str, np.ndarray]:
    """Return the arrays that `load_countries` reads. The vertices keep the TopoJSON's own quantization."""
    scale = np.array(transform["scale"])
    origin = np.array(transform["translate"])
    borders = shapely.transform([border for _, border in countries.values()], lambda points: (points - origin) / scale)
    _, points, offsets = shapely.to_ragged_array(shapely.set_precision(borders, 1))
    steps = np.diff(points.round().astype(int), axis=0, prepend=0)
    codes = ((steps << 1) ^ (steps >> 63)).astype("<u4")
    sovereigns = {new: list(countries).index(old) for old, new, _ in REASSIGNED_POLYGONS if old in SOVEREIGN_CODES}
    return {
        "names": np.array(["|".join(names) for names, _ in countries.values()]),
        "sovereigns": np.array([sovereigns.get(code, -1) for code in countries]),
        "step_bytes": np.ascontiguousarray(codes[..., None].view(np.uint8).T),
        "scale": scale,
        "origin": origin,
        **{f"{level}_offsets": array for level, array in zip(("ring", "polygon", "country"), offsets, strict=True)},
    }


def encode_masks(cover_path: Path, borders: list[shapely.Geometry]) -> dict[str, np.ndarray]:
    """Return the bit-packed masks that `read_mask_rows` reads."""
    with rasterio.open(cover_path) as file:
        is_land = file.read(1)[::-1] != IGBP_WATER
    is_land[MASK_LAT_EDGES[1:] <= POLAR_LIMIT] = True
    segments = np.concatenate([extract_segments(border) for border in borders])
    coverage = compute_coverage(segments, MASK_LAT_EDGES, MASK_LON_EDGES)
    is_shore = ~is_land & (coverage > 0) & (coverage < 1 - 1e-6)
    return {"land": np.packbits(is_land, axis=1), "shore": np.packbits(is_shore, axis=1)}


def write_archive(path: Path, arrays: dict[str, np.ndarray]) -> None:
    np.savez_compressed(path, allow_pickle=False, **arrays)
    print(f"{path.name}: {path.stat().st_size:,} bytes")


def main(cover_path: Path, countries_path: Path) -> None:
    topology = json.loads(countries_path.read_bytes())
    countries = group_countries(topology)
    write_archive(COUNTRIES_FILE, encode_countries(countries, topology["transform"]))
    write_archive(MASK_FILE, encode_masks(cover_path, [border for _, border in countries.values()]))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
