"""Checks the page of `greenroom plan --html` in a real browser, and saves screenshots.

CI does not run it. It needs Chromium and `pip install playwright`:

    python tools/check_plan_page.py bazel-bin/examples/graph_runner/greenroom /tmp/screenshots
"""

import argparse
import csv
import random
import shutil
import statistics
import subprocess
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

Row = tuple[str, int, int, int]

HOSTILE = [
    "</script><script>alert(1)</script>",
    "<img src=x onerror=alert(1)>",
    "<!--<script>",
    '"; alert(1); "\\',
    "/* plans */ &amp; ${alert(1)}",
]
SLOWEST_FRAME_MS = 50

# Zooms in and out around the map's middle, and returns how long each frame took.
TIME_FRAMES = """async () => {
  const map = document.getElementById("map");
  const box = map.getBoundingClientRect();
  const at = { clientX: box.x + box.width / 2, clientY: box.y + box.height / 2 };
  const times = [];
  for (let i = 0; i < 60; ++i) {
    const start = performance.now();
    map.dispatchEvent(new WheelEvent("wheel", { ...at, deltaY: i < 30 ? -20 : 20 }));
    await new Promise(requestAnimationFrame);
    times.push(performance.now() - start);
  }
  return times;
}"""


def open_plan(page: Page, runner: Path, path: Path, rows: list[Row]) -> dict[str, int]:
    """Plans `rows`, shows the page, and returns the offsets."""
    table, html = path.with_suffix(".csv"), path.with_suffix(".html")
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([("id", "lower", "upper", "size"), *rows])
    flags = ["--time-limit", "0", "--html", str(html), "--output", str(table)]
    subprocess.run([runner, "plan", table, *flags], check=True, stdout=subprocess.DEVNULL)
    page.goto(html.as_uri())
    with table.open(newline="") as file:
        return {row["id"]: int(row["offset"]) for row in csv.DictReader(file)}


def hover(page: Page, selector: str) -> None:
    box = page.locator(selector).bounding_box()
    assert box is not None
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def check_found(page: Page, row: Row, offset: int) -> None:
    """Searching leads to the buffer on the map, and hovering there gives its exact figures."""
    name, lower, _, size = row
    page.fill("#search", name)
    page.press("#search", "Enter")
    expect(page.locator("#outline")).to_be_visible()
    hover(page, "#outline")
    expect(page.locator("#tip strong")).to_have_text(name)
    for number in (lower, size, offset):
        expect(page.locator("#tip dl")).to_contain_text(f"{number:,}")


def check_hostile(page: Page, runner: Path, folder: Path) -> None:
    rows = [(name, 2**60 + i, 2**60 + 9, 2**53 + 2 * i + 1) for i, name in enumerate(HOSTILE)]
    offsets = open_plan(page, runner, folder / "<b>hostile", rows)
    expect(page.locator("#list bdi")).to_have_text(HOSTILE[::-1])
    expect(page.locator("#list-note")).to_contain_text(f"{sum(row[3] for row in rows):,} bytes")
    for row in rows:
        check_found(page, row, offsets[row[0]])
    expect(page.locator("img, b")).to_have_count(0)
    page.screenshot(path=folder / "hostile.png")


def check_large(page: Page, runner: Path, folder: Path) -> None:
    generator = random.Random(0)
    rows = [
        (f"layer{i}.out", i, i + int(2 ** generator.uniform(0, 12)), 2 ** generator.randint(8, 22))
        for i in range(20_000)
    ]
    offsets = open_plan(page, runner, folder / "large", rows)
    expect(page.locator("#list-title")).to_have_text("Holders at the peak")
    hover(page, "#live")
    expect(page.locator("#tip")).to_contain_text("of the arena")
    page.screenshot(path=folder / "large.png")
    frames = page.evaluate(TIME_FRAMES)
    print(f"20,000 buffers: median frame {statistics.median(frames):.0f} ms")
    assert statistics.median(frames) < SLOWEST_FRAME_MS
    for row in generator.sample(rows, 5):
        check_found(page, row, offsets[row[0]])
    page.screenshot(path=folder / "found.png")
    page.click("#to-peak")
    page.emulate_media(color_scheme="dark")
    page.screenshot(path=folder / "peak_dark.png")
    page.click("#live")
    expect(page.locator("#list-note")).to_contain_text("at time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runner", type=Path)
    parser.add_argument("folder", type=Path, help="for the pages and the screenshots")
    parser.add_argument("--browser", default=shutil.which("chromium"))
    arguments = parser.parse_args()
    runner, folder = arguments.runner.absolute(), arguments.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    faults: list[str] = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=arguments.browser)
        page = browser.new_page(viewport={"width": 1400, "height": 900}, offline=True)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: faults.append(message.text))
        page.add_init_script("alert = () => console.error('a name ran as a script')")
        try:
            open_plan(page, runner, folder / "empty", [])
            expect(page.locator("#list-note")).to_contain_text("0 buffers")
            check_hostile(page, runner, folder)
            check_large(page, runner, folder)
        finally:
            print(*faults, sep="\n", end="")
    assert not faults
    print("PASS")


if __name__ == "__main__":
    main()
