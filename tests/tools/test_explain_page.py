"""`kerf explain --html`, in a real browser."""

import os
import re
import shutil
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import kerf, run_kerf
from nets import RANKER, chain, corpus, op, write


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if program is None:
        pytest.skip("apt could not supply Chromium, and none is installed")
    # The machine may have no fonts. These are the ones that Graphviz measures its text in.
    variables = {**os.environ, "FONTCONFIG_FILE": f"{sys.prefix}/etc/fonts/fonts.conf"}
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    # Playwright's own Node.js needs a libatomic, which the machine may lack too.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", f"{sys.prefix}/lib")
        playwright = sync_playwright().start()
    yield playwright.chromium.launch(executable_path=program, args=offline, env=variables)
    playwright.stop()


@pytest.fixture
def show(browser, tmp_path):
    """Opens the page for kerf's arguments, and expects it to load nothing and to log nothing."""
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    events = []
    for kind in ("request", "console", "dialog", "pageerror"):
        page.on(kind, lambda event: events.append(event))

    def open_page(*args):
        kerf("explain", *args, "--html", tmp_path / "page.html")
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield open_page
    assert [event.url for event in events] == [(tmp_path / "page.html").as_uri()]
    page.close()


def fills(page):
    return [
        box.locator("polygon").first.get_attribute("fill") for box in page.locator("#graph a").all()
    ]


def test_a_click_shows_an_ops_shapes_and_reason(show):
    page = show(*RANKER, "--block-op", "SparseLengthsSum")
    expect(page.locator("#overview")).to_contain_text("7 of 8 ops (87.5%)")
    expect(page.locator(".box:visible")).to_have_count(0)
    page.locator("#graph a", has_text="SparseLengthsSum").click()
    shown = page.locator(".box:visible")
    for text in ("on the blocklist", "item_ids int64[seq<=320]", "float32[1000,32]"):
        expect(shown).to_contain_text(text)
    shown.get_by_text("Back to the overview").click()
    expect(shown).to_have_count(0)
    page.locator("#overview a", has_text="SparseLengthsSum").click()
    expect(shown).to_contain_text("Host: 1 op")


def test_each_partition_has_its_colour(show, tmp_path):
    page = show(*chain(tmp_path, "Relu", "Tanh", "Sin", "Relu", "Sin"), "--block-op", "Sin")
    first, also_first, host, second, also_host = fills(page)
    assert (first, host) == (also_first, also_host)
    assert len({first, host, second}) == 3


def test_densenet_is_folded_and_loses_no_op(show, tmp_path):
    page = show(*corpus("densenet121", tmp_path))
    assert 15 <= len(fills(page)) <= 45
    drawing = page.locator("#graph svg").bounding_box()
    assert (drawing["width"] < 650, drawing["height"] < 4 * 900) == (True, True)
    positions = [
        re.search(r"\(op (\d+)\)$", text)[1] for text in page.locator(".box h3").all_text_contents()
    ]
    assert sorted(map(int, positions)) == list(range(668))
    page.locator("#graph a").nth(7).click()
    expect(page.locator(".box:visible")).to_contain_text("float32[batch<=4,")


def test_thousands_of_partitions_are_folded_too(show, tmp_path):
    page = show(*chain(tmp_path, *["Relu", "Sin"] * 1000), "--block-op", "Sin")
    assert len(fills(page)) <= 70
    page.locator("#graph a").first.click()
    expect(page.locator(".box:visible h2")).to_contain_text(
        re.compile("Partitions 0 to .* and the host")
    )


def test_a_tangle_loses_its_longest_edges_and_says_so(show, tmp_path):
    ops = []
    for i in range(45):
        ops += [op("Sum", [f"v{k}" for k in range(i + 1)], ["s"]), op("Sin", ["s"], [f"v{i + 1}"])]
    page = show(write(tmp_path, ops), "--input", "v0=2,2", "--block-op", "Sin")
    left_out = re.search(r"Not drawn: (\d+) long edges", page.locator("#graph").text_content())
    into_sums, into_sins, into_the_output = 45 * 46 // 2, 45, 1
    assert (
        page.locator(".edge").count() + int(left_out[1]) == into_sums + into_sins + into_the_output
    )


def test_names_stay_text(show, tmp_path):
    names = [
        "<script>alert(1)</script>",
        '"] evil [href="//x" label="',
        "a\\",
        r"\N \G \l",
        "&lt;b&gt; &amp; &#60; &x;",
        "--> <img src=x> ]]>",
        "</svg></title>日本語",
    ]
    ops = [op("Relu", ["x"], [name], name=name) for name in names]
    ops += [op(name, [name], [f"y{i}"]) for i, name in enumerate(names)]
    ops += [op("Relu", ["x"], ["a" + "é" * 500])]
    page = show(write(tmp_path, ops, "<i>&amp;.pbtxt"), "--input", "x=2,2")
    assert page.title() == "<i>&amp;.pbtxt - kerf explain"
    assert page.locator("script, img, b, i").count() == 0
    assert len(fills(page)) == len(ops)
    drawn = page.locator("#graph text").all_text_contents()
    headings = page.locator(".box h3").all_text_contents()
    for i, name in enumerate(names):
        assert name in drawn
        assert f"{name} (op {len(names) + i})" in drawn
        assert f"Relu '{name}' (op {i})" in headings
    assert "a" + "é" * 23 + "..." in drawn


def test_without_graphviz(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    result = run_kerf("explain", *RANKER, "--html", tmp_path / "page.html")
    assert result.returncode == 1
    assert "--html needs Graphviz" in result.stderr
    assert list(tmp_path.iterdir()) == []
