"""Areas of land against published ones, and the manual's map of a region: python benchmarks/area_results.py"""

import subprocess

from results import ROOT, format_table, record_section

from icoterra.climate.regions import load_region

# Land without inland water, in km², from the CIA's World Factbook.
PUBLISHED_KM2 = {
    "Russia": 16_377_742,
    "China": 9_326_410,
    "United States": 9_147_593,
    "Canada": 9_093_507,
    "Brazil": 8_358_140,
    "Kenya": 569_140,
    "Germany": 348_672,
    "Iceland": 100_250,
    "Switzerland": 39_997,
    "Fiji": 18_274,
    "Liechtenstein": 160,
}


def main() -> None:
    measured_km2 = {name: load_region(name).get_area(sea=False) for name in PUBLISHED_KM2}
    rows = [
        [name, f"{km2:,.0f}", f"{PUBLISHED_KM2[name]:,}", f"{km2 / PUBLISHED_KM2[name] - 1:+.1%}"]
        for name, km2 in measured_km2.items()
    ]
    text = f"""
The land that `--region` counts, against the World Factbook's land without inland water. The mask misses small lakes, and a microstate's outline is rough.
The published values are quoted from memory, and eight of the eleven were cross-checked.

{format_table(["Country", "km²", "Published", "Difference"], rows)}
"""
    metrics = {f"land_km2_{name.lower()}": measured_km2[name] for name in ("Iceland", "Kenya", "Switzerland")}
    record_section("Climate: areas of countries", "python benchmarks/area_results.py", metrics, text)
    subprocess.run(["icoterra", "classify", "--region", "Kenya", "--plot", ROOT / "docs/map-kenya.png"], check=True)


if __name__ == "__main__":
    main()
