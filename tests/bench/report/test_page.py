import re
import shutil
import subprocess
from html import unescape
from pathlib import Path

import pytest

from fastconv.bench.report.page import run_names, write_report

ODD_NAME = '<img src=x onerror="alert(1)"> $\\frac$ 卷积'
OUTCOMES = {
    64: {"fastconv": 1e-5, "opencv": 2e-5, ODD_NAME: 1e-4, "torch": "missing"},
    512: {"fastconv": 1e-4, "opencv": 8e-4, ODD_NAME: "crashed", "torch": "missing"},
}
# The page runs no script, so a frame around it does the measuring.
FRAME = """<iframe src="index.html" width="{width}" onload="
  const page = contentDocument;
  page.querySelectorAll('details').forEach(details => details.open = true);
  const broken = [...page.images].filter(image => !image.naturalWidth).length;
  const overflow = page.documentElement.scrollWidth - page.documentElement.clientWidth;
  document.body.textContent = `broken ${{broken}}, overflow ${{overflow}}`
"></iframe>"""


def words(page):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", page.read_text(encoding="utf-8"))).split())


def test_the_page_answers_first_and_keeps_names_as_text(tmp_path, make_results):
    page = write_report({"": make_results(OUTCOMES, kernels=(3, 7))}, tmp_path)
    html = page.read_text(encoding="utf-8")
    order = "answer winners scaling roofline memory error first-call table machine"
    assert re.findall(r'<section id="(.*?)"', html) == order.split()
    assert "fastconv 4.00× the speed of opencv" in words(page)
    assert f"crashed because of {ODD_NAME}" in words(page)
    assert "torch missing because of torch" in words(page)
    assert all(
        link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="(.*?)"', html)
    )
    assert "<img src=x" not in html


def test_a_run_without_one_right_result_still_gets_a_page(tmp_path, make_results):
    page = write_report({"": make_results({64: {"fastconv": "wrong"}})}, tmp_path)
    assert "No backend gave a right result" in words(page)


def test_a_backend_that_ran_alone_wins_nothing(tmp_path, make_results):
    alone = {64: {"fastconv": 1e-5, "opencv": "missing"}}
    text = words(write_report({"": make_results(alone)}, tmp_path))
    assert "Nothing to compare" in text
    assert "Who wins where" not in text
    mixed = make_results(alone | {128: {"fastconv": 1e-5, "opencv": 2e-5}})
    assert "Fastest in 1 of 1 case that had a rival" in words(write_report({"": mixed}, tmp_path))


def test_runs_are_set_side_by_side(tmp_path, make_results):
    runs = {
        "old": make_results({64: {"opencv": 6e-5}}),
        "../new": make_results({64: {"opencv": 2e-5}}),
    }
    (out := tmp_path / "out").mkdir()
    assert "opencv 60 µs 58.2–61.8 µs 20 µs 19.4–20.6 µs 3.00×" in words(write_report(runs, out))
    assert list(tmp_path.iterdir()) == [out]


def test_the_core_comparison_has_figures_and_no_headline(tmp_path, make_results):
    forms = {"fastconv": 1e-5, "fastconv.im2col": 1e-4}
    results = make_results({64: forms, 128: forms})
    for row in results.rows:
        row.operation, row.checked_by_scipy, row.busy, row.load = "matrix_product", True, True, 2
        row.parts, row.sizes = {"build": row.seconds / 2, "product": row.seconds / 2}, {"matrix": 9}
    page = write_report({"": results}, tmp_path)
    titles = re.findall(r'alt="core: (.*?) against image size', page.read_text(encoding="utf-8"))
    assert titles == ["Build time", "Product time", "Memory of matrix and result"]
    assert "the speed of" not in words(page)
    assert "checked directly against scipy.signal.correlate2d" in words(page)
    assert words(page).index("was busy") < words(page).index("What to use")


def test_runs_get_distinct_names():
    paths = map(Path, ["a/results.json", "b", "c.json", "x/b/results.json"])
    assert run_names(list(paths)) == ["a", "b (2)", "c", "b (4)"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_fits_a_browser(tmp_path, make_results, width):
    write_report({"": make_results(OUTCOMES)}, tmp_path)
    (frame := tmp_path / "frame.html").write_text(FRAME.format(width=width))
    options = "headless", "no-sandbox", "allow-file-access-from-files", "dump-dom"
    options += "disable-background-networking", f"user-data-dir={tmp_path / 'profile'}"
    command = ["chromium", *(f"--{option}" for option in options), frame.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert "broken 0, overflow 0" in shown.stdout
