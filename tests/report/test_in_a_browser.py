"""Fourteen algorithms on fifty tasks, as a reader sees them."""

import io
import itertools

import numpy as np
import pytest
from PIL import Image

from sb3_camrl import report
from sb3_camrl.report.drawing import COLOURS, look
from tests.report.browser import PROGRAM, SCREENS, chromium
from tests.report.made_up import ALGOS, ODD, write_crowd

pytestmark = pytest.mark.skipif(not PROGRAM, reason="Chromium is not installed")

SPANS = "all => all.map(each => each.getBoundingClientRect()).map(box => [box.left, box.right])"
# Each piece of text that shows: its size on the screen, and whether a plot's edge or another label cuts into it.
FLAWS = """() => {
  const flaws = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), labels = new Map();
  while (walker.nextNode()) {
    const text = walker.currentNode.data.trim(), holder = walker.currentNode.parentElement;
    if (!text || !holder.getClientRects().length || !holder.checkVisibility()) continue;
    const svg = holder.closest("svg"), box = holder.getBoundingClientRect();
    const scale = svg ? svg.getBoundingClientRect().width / svg.viewBox.baseVal.width : 1;
    if (parseFloat(getComputedStyle(holder).fontSize) * scale < 9.5) flaws.push(`small: ${text}`);
    if (!svg) continue;
    const edge = svg.getBoundingClientRect(), others = labels.get(svg) ?? [];
    const apart = (a, b) => Math.max(a.left - b.right, b.left - a.right, a.top - b.bottom, b.top - a.bottom);
    if (Math.max(edge.left - box.left, box.right - edge.right, edge.top - box.top, box.bottom - edge.bottom) > 2)
      flaws.push(`cut off: ${text}`);
    if (others.some(other => apart(box, other) < -3)) flaws.push(`overlaps: ${text}`);
    labels.set(svg, [...others, box]);
  }
  return flaws;
}"""


def test_the_page_of_a_crowd():
    """One test, since the page takes seconds to draw."""
    path = report.write_report(write_crowd("crowd"), metric="return").path
    with chromium() as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.resolve().as_uri())
        assert_ticking_brings_a_line_forward(page)
        page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
        for screen, size in SCREENS.items():
            page.set_viewport_size(size)
            page.evaluate("scrollTo(0, 0)")
            assert_opens_with_the_answer(page, size)
            assert page.evaluate("document.documentElement.scrollWidth") == size["width"], screen
            assert page.evaluate(FLAWS) == [], screen
        page.add_style_tag(content=".key label { font-size: 6px } .panels text { font-size: 80px !important }")
        assert {flaw.split(":")[0] for flaw in page.evaluate(FLAWS)} == {"small", "cut off", "overlaps"}
        assert page.evaluate("document.scripts.length") == 0
        assert [url for url in requests if not url.startswith("data:")] == [path.resolve().as_uri()]
        for place in (".ranking th", ".key label", "figcaption", "svg text"):
            assert any(text.strip().endswith(ODD) for text in page.locator(place).all_text_contents()), place


def assert_opens_with_the_answer(page, size):
    answer, third = page.locator(".answer"), page.locator(".ranking tbody tr").nth(2).bounding_box()
    assert answer.text_content().startswith(f"{ALGOS[0]} ranks first") and answer.bounding_box()["y"] < third["y"]
    assert third["y"] + third["height"] < size["height"] and third["x"] + third["width"] <= size["width"]
    bars, dots = (np.array(page.locator(each).evaluate_all(SPANS)) for each in (".range", ".range .value"))
    assert (bars == bars[0]).all() and (np.diff(dots[:, 0]) <= 0).all() and dots[0, 0] > dots[-1, 0] + 20


def assert_ticking_brings_a_line_forward(page):
    def strokes():
        return page.evaluate(
            "[0, 9].map(rank => getComputedStyle(document.querySelector(`.line-${rank} path`)).stroke)"
        )

    assert strokes() == ["rgb(0, 114, 178)", "rgb(119, 119, 119)"]
    for rank in (0, 9):
        page.locator(".key label").nth(rank).click()
    assert strokes() == ["rgb(119, 119, 119)", "rgb(0, 158, 115)"]


def as_lab(pixels):
    """CIE 1976, in which a distance of about 2 can just be seen."""
    linear = np.where((rgb := pixels / 255) > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = linear @ np.array([[0.4339, 0.3762, 0.1899], [0.2126, 0.7152, 0.0722], [0.0177, 0.1095, 0.8728]]).T
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).T
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], axis=1)


def test_colours_stay_apart_in_chromiums_colour_blindness():
    def least_distances(page, colours):
        swatches = "".join(f'<div style="height: 10px; background: {colour}"></div>' for colour in colours)
        page.set_content(f'<meta name="viewport" content="width=device-width"><body style="margin: 0">{swatches}')
        for kind in ("protanopia", "deuteranopia", "tritanopia"):
            page.context.new_cdp_session(page).send("Emulation.setEmulatedVisionDeficiency", {"type": kind})
            seen = np.array(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))[5 : 10 * len(colours) : 10, 5]
            yield min(np.linalg.norm(a - b) for a, b in itertools.combinations(as_lab(seen), 2))

    with chromium() as page:
        page.set_viewport_size({"width": 100, "height": 100})
        assert min(least_distances(page, [*COLOURS, "white"])) > 15
        assert min(least_distances(page, ["#d62728", "#2ca02c"])) < 15  # Matplotlib's red and green
    for first, second in itertools.combinations(map(look, range(len(ALGOS))), 2):
        assert first["color"] != second["color"] or all(first[key] != second[key] for key in ("linestyle", "marker"))
