"""The report's page in Chromium and Firefox, without a network or any of the report's other files."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from icoterra.climate.rules import KOPPEN
from icoterra.experiments.tasks.waves import Waves
from icoterra.report.document import write_report
from icoterra.report.inputs import ReportInputs
from icoterra.report.maps import MapView, project_equal_earth

from .bidi import PROGRAMS, is_installed, launch_browser, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("page")]
DESKTOP_WIDTH = 1280
PHONE_WIDTH = 390
A4_SIZE = 680, 1010  # CSS pixels, inside margins of 1.5 cm
TAB, SHIFT, CONTROL, ESCAPE, LEFT, RIGHT = "\ue004", "\ue008", "\ue009", "\ue00c", "\ue012", "\ue014"
MAP = "#explorer img"
# MLflow shows an HTML artifact from a blob, in a frame with this sandbox attribute.
FRAME_PAGE = """<!doctype html>
<body><script>
  const frame = document.createElement("iframe");
  frame.sandbox = "allow-scripts";
  frame.style = "position: fixed; inset: 0; width: 100%; height: 100%; border: 0";
  frame.src = URL.createObjectURL(new Blob([REPORT], { type: "text/html" }));
  frame.onload = () => (frame.dataset.loaded = "");
  document.body.append(frame);
</script>"""


@pytest.fixture(scope="module", params=PROGRAMS)
def browser(request, tmp_path_factory):
    if not is_installed(request.param):
        pytest.skip(f"{request.param} is not installed; looked for {PROGRAMS[request.param]} on PATH")
    with launch_browser(request.param, tmp_path_factory.mktemp(request.param)) as browser:
        browser.send("session.subscribe", events=["log.entryAdded"], contexts=[browser.tab])
        yield browser


@pytest.fixture(scope="module")
def inputs(create_results, create_study, climate_study):
    errors = {"fuller": 0.1, "isea": 0.2}
    results = create_results(errors, figure_title="<i>Residuals", options={"shape_aware": False})
    task_spec = replace(results.task_spec, description=Waves.task_spec.description)
    evaluations = {name: replace(result, task_spec=task_spec) for name, result in results.evaluations.items()}
    return ReportInputs(
        grids=create_study(mine=replace(results, evaluations=evaluations)),
        climate=climate_study,
        sources={"normals": {"title": "<b>my planet é", "sha256": {"normals.nc": "0" * 64}}},
        checks=[{"title": "the grid", "rows": 160, "expectations": ["Each cell must have an area"]}],
    )


@pytest.fixture(scope="module")
def report_directory(inputs, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    write_report(inputs, directory / "index.html", directory / "figures")
    return directory


@pytest.fixture
def open_page(browser, report_directory, tmp_path):
    """A function that opens a copy of the page at a width, alone or in a frame like MLflow's."""
    page_copy = Path(shutil.copy(report_directory / "index.html", tmp_path))

    def open_at(width, in_frame=False):
        if in_frame:
            html = json.dumps(page_copy.read_text("utf-8")).replace("<", r"\u003c")
            page_copy.write_text(FRAME_PAGE.replace("REPORT", html))
        browser.open(page_copy.as_uri(), width)
        if in_frame:
            wait_until(lambda: browser.evaluate("'loaded' in $('iframe').dataset"))
            browser.enter_frame()
        wait_until(lambda: browser.evaluate(f"!!$('{MAP}[data-ready]')"))
        return browser

    browser.events.clear()
    yield open_at
    requested_urls = browser.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)")
    assert [url for url in requested_urls if not url.startswith(("data:", "blob:"))] == []
    assert browser.evaluate("$$('[src], link').every(element => /^data:/.test(element.src ?? element.href))")
    assert [event["params"]["text"] for event in browser.events if event["params"].get("level") == "error"] == []


def get_text(page, selector):
    return page.evaluate(f"$({selector!r}).innerText")


def is_visible(page, selector):
    return page.evaluate(f"$({selector!r}).checkVisibility()")


def is_in_viewport(page, selector):
    bounds = page.get_bounds(selector)
    width, height = page.evaluate("[innerWidth, innerHeight]")
    is_inside = (
        min(bounds["left"], bounds["top"]) > -1 and bounds["right"] < width + 1 and bounds["bottom"] < height + 1
    )
    return is_inside and is_visible(page, selector)


def project_to_map(bounds, lat, lon):
    left, right, bottom, top = MapView(1).extent
    x, y = project_equal_earth(lon, lat)
    x_fraction = (x - left) / (right - left)
    y_fraction = (top - y) / (top - bottom)
    return float(bounds["x"] + x_fraction * bounds["width"]), float(bounds["y"] + y_fraction * bounds["height"])


def list_label_sizes(page, selector):
    """Return the size in CSS pixels of a 9-point label in each figure."""
    scales = page.evaluate(f"$$({selector!r}).map(image => image.width / image.naturalWidth)")
    return 9 * 150 / 72 * np.array(scales)


def test_the_first_screen_answers_both_questions_and_each_name_is_explained(open_page, inputs):
    page = open_page(DESKTOP_WIDTH)
    assert get_text(page, "body > :first-child").startswith("Demo results.")
    grid_answer, climate_answer = page.evaluate("$$('.answer').map(element => element.innerText)")
    assert is_in_viewport(page, "#answers")
    assert grid_answer.startswith("For plain kernels on a simulated wave equation (mine), use the grid fuller")
    assert "south of 60°S" in climate_answer
    assert inputs.grids.summary.experiments["mine"]["ranking"]["verdict"] in get_text(page, "#findings")
    terms = dict(page.evaluate("$$('dt').map(term => [term.innerText, term.nextElementSibling.innerText])"))
    assert {"fuller", "isea", "plain kernels"} < set(terms)
    assert "simulated wave equation" in terms["mine"]
    assert "Van's article" in terms["net"]
    text = get_text(page, "body")
    assert text.index("cwm") == text.index("cwm\nThe cell wall midpoint")
    assert "Each cell must have an area." in page.evaluate("$('#checks').textContent")
    assert "Normals: <b>my planet é" in get_text(page, "#provenance")
    assert page.evaluate("$$('img').every(image => image.naturalWidth > 500)")

    assert "mean absolute error" in page.evaluate("$$('#errors-mine th').map(header => header.innerText)")
    for grid in ("fuller", "isea"):
        assert get_text(page, f"#task-figure-1-{grid}-mine h3") == f"<i>Residuals: {grid}"
        assert get_text(page, f"#task-figure-1-{grid}-mine .downloads") == "Save PDF Save PNG"


@pytest.mark.parametrize("width", [DESKTOP_WIDTH, PHONE_WIDTH])
def test_hovering_over_the_map_shows_a_tooltip_inside_the_viewport(open_page, inputs, width):
    maps = inputs.climate.type_maps[12].isel(period=-1)
    page = open_page(width)
    bounds = page.scroll_to(MAP, "end")
    type_numbers = maps["climate_type"].sel(lat=slice(-50, 50)).to_series()
    for (lat, lon), type_number in [
        *type_numbers[type_numbers.isna()][900:901].items(),
        *type_numbers.dropna()[::900].items(),
    ]:
        page.move_pointer(project_to_map(bounds, lat, lon))
        assert is_in_viewport(page, "#tooltip") == (not np.isnan(type_number))
        if not np.isnan(type_number):
            location = {"lat": lat, "lon": lon}
            text = get_text(page, "#tooltip")
            assert maps["climate_name"].sel(type=type_number).item() in text
            assert f"Köppen {KOPPEN[int(maps['koppen'].sel(location)) - 1]}," in text
            assert f" {inputs.climate.normals['pre'].sel(location).round().sum():.0f} mm" in text
            assert page.evaluate("$$('#tooltip rect').length") == 12
    page.evaluate("scrollBy(0, -1000)")
    wait_until(lambda: not is_visible(page, "#tooltip"))
    assert page.evaluate("$$('.legend li').map(item => item.innerText)") == maps["climate_name"].values.tolist()


def test_a_touch_shows_the_tooltip_beside_the_map_and_a_slide_does_not_keep_it(open_page, inputs):
    page = open_page(PHONE_WIDTH)
    land = inputs.climate.type_maps[12]["climate_type"].isel(period=-1).sel(lat=0, method="nearest").dropna("lon")
    for block in ("start", "end"):
        bounds = page.scroll_to(MAP, block)
        start, end = (
            project_to_map(bounds, float(land["lat"]), lon)
            for lon in land["lon"].quantile([0.3, 0.7], method="lower").values
        )
        page.move_pointer(start, "down", "up", pointer_type="touch")
        tooltip, bounds = map(page.get_bounds, ("#tooltip", MAP))
        assert is_in_viewport(page, "#tooltip")
        assert tooltip["top"] > bounds["bottom"] - 1 or tooltip["bottom"] < bounds["top"] + 1
        page.move_pointer((5, 400), "down", "up", pointer_type="touch")
        assert not is_visible(page, "#tooltip")
    page.move_pointer(start, "down", end, pointer_type="touch")
    assert is_visible(page, "#tooltip")
    page.move_pointer("up", pointer_type="touch")
    assert not is_visible(page, "#tooltip")
    x, y = start
    page.move_pointer(start, "down", (x, y - 30), (x, y - 60), "up", pointer_type="touch")  # the browser may scroll
    assert not is_visible(page, "#tooltip")


def test_arrow_keys_move_the_map_marker(open_page):
    page = open_page(DESKTOP_WIDTH)
    page.scroll_to(MAP, "end")
    page.evaluate("$('#globe-gain .downloads button:last-child').focus()")
    page.press_keys(TAB)
    assert page.evaluate(f"document.activeElement === $({MAP!r})")
    assert is_in_viewport(page, "#tooltip")
    initial_text = get_text(page, "#tooltip")
    initial_x = page.get_bounds("#marker")["x"]
    page.press_keys(SHIFT, RIGHT)
    assert page.get_bounds("#marker")["x"] > initial_x
    page.press_keys(SHIFT, LEFT)
    assert get_text(page, "#tooltip") == initial_text
    page.press_keys(ESCAPE)
    assert not is_visible(page, "#tooltip")


def test_on_a_phone_each_figure_is_whole_and_legible_at_once_or_after_a_tap(open_page):
    page = open_page(PHONE_WIDTH)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH
    assert page.evaluate("Math.max(...$$('img').map(image => image.getBoundingClientRect().right))") <= PHONE_WIDTH
    assert list_label_sizes(page, "#paired-differences-mine img") > 9.5
    assert list_label_sizes(page, "#error-maps-mine img") < 9.5
    page.click("#error-maps-mine img", "touch")
    assert wait_until(lambda: list_label_sizes(page, "#error-maps-mine img") > 9.5)
    page.evaluate("$$('.scroll:not(.enlarged) img').forEach(image => image.click())")
    assert list_label_sizes(page, ".scroll img").min() > 9.5
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH


def test_in_print_each_figure_and_table_fits_on_one_a4_page(open_page):
    page_width, page_height = A4_SIZE
    page = open_page(page_width)
    page.click("#error-maps-mine img")  # enlarged on the screen
    page.evaluate(
        """[...document.styleSheets[0].cssRules].filter(rule => rule.media).forEach(
            ({media}) => media.mediaText = media.mediaText === "print" ? "all" : "not all")"""
    )
    right_edges = page.evaluate("$$('img, table, pre').map(element => element.offsetLeft + element.scrollWidth)")
    assert max(right_edges) <= page_width
    assert page.evaluate("Math.max(...$$('figure').map(figure => figure.offsetHeight))") <= page_height
    assert page.evaluate("$$('figure').every(figure => getComputedStyle(figure).breakInside === 'avoid')")
    assert not page.evaluate("$$('button, nav').some(element => element.checkVisibility())")


def test_a_figure_can_be_saved_as_vectors_pixels_and_numbers(open_page, report_directory):
    page = open_page(DESKTOP_WIDTH)
    assert not is_visible(page, "#thresholds .artifacts")
    for name in ("thresholds.pdf", "thresholds.png", "thresholds.csv"):
        page.click(f"[data-file='{name}']")
        file = page.download_directory / name
        expected = (report_directory / "figures" / name).read_bytes()
        wait_until(lambda: file.exists() and file.read_bytes() == expected)  # noqa: B023
    assert pd.read_csv(file)["epochs_trained"].tolist() == [0, 1, 2, 3, 4]


def test_in_mlflows_frame_numbers_are_copied_and_files_are_named(open_page, report_directory):
    page = open_page(DESKTOP_WIDTH, in_frame=True)
    assert not page.evaluate("$$('[data-file]').some(button => button.checkVisibility())")
    assert "blocks downloads" in get_text(page, "body")
    assert "figures/thresholds.pdf, .png, .csv" in get_text(page, "#thresholds")
    page.click("#thresholds .copy")
    wait_until(lambda: get_text(page, "#thresholds .copy") == "Copied")
    page.evaluate("$('#thresholds').appendChild(document.createElement('textarea')).focus()")
    page.press_keys(CONTROL, "v")
    assert (
        wait_until(lambda: page.evaluate("$('textarea').value"))
        == (report_directory / "figures/thresholds.csv").read_text()
    )


@pytest.mark.parametrize("in_frame", [False, True])
def test_back_returns_from_a_figure_to_the_list(open_page, in_frame):
    page = open_page(DESKTOP_WIDTH, in_frame)
    assert page.evaluate("$$('nav li').length") == page.evaluate("$$('figure:not(#explorer)').length")
    link = "nav [href='#thresholds']"
    page.click(link)
    wait_until(lambda: is_in_viewport(page, "#thresholds h3"))
    page.evaluate("history.back()")
    wait_until(lambda: is_in_viewport(page, link))
    page.evaluate("history.forward()")
    wait_until(lambda: is_in_viewport(page, "#thresholds h3"))
