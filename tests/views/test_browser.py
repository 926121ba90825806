"""The report of each plan and each outcome in Chromium: on a desktop, on a phone and in print."""

import os
import re
import shutil
from copy import copy
from dataclasses import replace
from typing import get_args

import pypdfium2
import pytest
from playwright.sync_api import sync_playwright

from bluesky_autostm.model import Outcome
from bluesky_autostm.views import report, words
from bluesky_autostm.views.report.pictures import DPI
from tests.views.reports import MARKUP

DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 320, "height": 568}
PLANS = ("tune", "track", "find_area", "measure_spectra", "bias_series", "map_spectra", "explore", "count")
RUNS = (*PLANS, "own", "killed", "failed", "crash")  # the crash is of condition_tip

# What a reader would trip over. A number is broken if its characters lie on two lines.
FLAWS = r"""() => {
  const page = document.documentElement;
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const flaws = page.scrollWidth > page.clientWidth ? ["the page scrolls sideways"] : [];
  while (texts.nextNode()) {
    const node = texts.currentNode, range = new Range(), parent = node.parentElement;
    if (!node.data.trim() || !parent.checkVisibility()) continue;
    if (parseFloat(getComputedStyle(parent).fontSize) < 11) flaws.push(`small type: ${node.data}`);
    range.selectNodeContents(node);
    const box = parent.closest(".card, .plot, .facts > div, table, .columns, section, body");
    if (range.getBoundingClientRect().right > box.getBoundingClientRect().right)
      flaws.push(`spills: ${node.data}`);
    for (const number of node.data.matchAll(/(?<![\w-])-?\d[\d.,]*\d(\u00a0\S+)?(?![\w-])/g)) {
      range.setStart(node, number.index), range.setEnd(node, number.index + number[0].length);
      if (new Set([...range.getClientRects()].map(line => line.top)).size > 1)
        flaws.push(`broken: ${number[0]}`);
    }
  }
  for (const image of document.images)
    if (!image.naturalWidth || image.width < 100) flaws.push(`not shown: ${image.alt}`);
  return flaws.concat([...document.scripts].map(script => `script: ${script.text}`));
}"""


@pytest.fixture(scope="module")
def tab():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("AUTOSTM_REQUIRE_TOOLS") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        tab = playwright.chromium.launch(executable_path=chromium, args=offline).new_page()
        tab.set_default_timeout(120_000)
        yield tab


@pytest.fixture
def show(tab, tmp_path):
    def show_(page):
        (path := tmp_path / "report.html").write_text(page)
        tab.goto(path.as_uri())

    return show_


def letters(text):
    return re.sub(r"[^a-z0-9]", "", text.lower())


def printed(tab):
    """Return the letters and digits on each page of A4."""
    sheets = pypdfium2.PdfDocument(tab.pdf(format="A4"))
    return [letters(sheet.get_textpage().get_text_range()) for sheet in sheets]


@pytest.mark.parametrize("name", RUNS)
def test_each_report_is_whole_and_legible_on_a_desktop_on_a_phone_and_in_print(tab, show, reports, name):
    made = reports(name)
    assert "could not be drawn" not in made.text
    assert "could not be made" not in made.text
    show(made.page)
    for screen in (DESKTOP, PHONE):
        tab.set_viewport_size(screen)
        assert tab.evaluate(FLAWS) == []
        scales = tab.eval_on_selector_all(".plot img", "all => all.map(i => i.width / i.naturalWidth)")
        assert all(scale * made.smallest_type_pt * DPI / 72 >= 9 for scale in scales)  # px

    on_screen = tab.locator("h2, figcaption b, .card h3, dt, dfn, td:last-child").all_inner_texts()
    sheets = printed(tab)
    assert len(sheets) <= 4
    assert [text for text in on_screen if letters(text) not in "".join(sheets)] == []


def test_each_outcome_and_its_doubt_come_first(tab, show, reports):
    tuned = reports("tune")
    for outcome in get_args(Outcome):
        run = copy(tuned.run)
        run.result = replace(run.result, outcome=outcome, doubt="the tip may be double")
        show(report.render(run, [tuned["images"]]))
        for screen in (PHONE, DESKTOP):
            tab.set_viewport_size(screen)
            assert tab.evaluate(FLAWS) == []
        lines = tab.locator(".verdict").inner_text().split("\n\n")[:2]
        assert [line.lower() for line in lines] == [words.headline(run.result), "the tip may be double."]
        assert tab.locator(".verdict.good").count() == 0
        assert letters(" ".join(lines)) in printed(tab)[0]
    assert tab.locator("h1").text_content() == f"tune on {MARKUP}"


@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_a_picture_enlarges_and_closes_where_it_was(tab, show, reports, screen):
    show(reports("tune").page)
    tab.set_viewport_size(screen)
    for holder in (tab.locator(".plot").first, tab.locator("#trials .card").last):
        holder.scroll_into_view_if_needed()
        small = (image := holder.locator("img")).bounding_box()
        holder.locator(".open").click()
        assert (large := image.bounding_box())["width"] > 1.7 * small["width"]
        ticks = {float(tick.inner_text()): tick.bounding_box() for tick in holder.locator(".tick.x").all()}
        holder.get_by_text("Close").click()
        assert image.bounding_box() == pytest.approx(small, abs=1)
    assert len(ticks) >= 3
    for x_nm, box in ticks.items():  # the frame is 1.8 nm wide, about zero
        assert box["x"] + box["width"] / 2 == pytest.approx(
            large["x"] + large["width"] * (0.5 + x_nm / 1.8), abs=1
        )
