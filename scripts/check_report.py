"""Trains a few tiny runs, and opens their reports in headless Chromium.

It fails on any console message or request, on a picture that does not decode, on a page that is
wider than its window, and on a name that has not stayed text.
"""

import argparse
import csv
import random
import shutil
import subprocess
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import Browser, sync_playwright

MARKUP = ["<img src=x onerror=alert(1)>", "\"'><b>&amp; 猫", "long " * 30 + "name"]
FIT = "fit --arch smallnet --image-size 8 --augment none --epochs 2 --seed 1 -p 1 --device cpu"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


def write_images(folder: Path, classes: list[str], count: int) -> None:
    """Noise, so that a model gets many wrong."""
    generator = random.Random(0)
    for split in ["train", "val"]:
        for name in classes:
            (folder / split / name).mkdir(parents=True)
            for index in range(count):
                image = Image.frombytes("RGB", (8, 8), generator.randbytes(8 * 8 * 3))
                image.save(folder / split / name / f"{index} {MARKUP[0]}.png")


def write_pages(flashover: Path, scratch: Path) -> dict[str, tuple[Path, int]]:
    """Each page, with the number of its charts."""

    def run(*words: str) -> None:
        done = subprocess.run([flashover, *words], cwd=scratch, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{words} exited with {done.returncode}:\n{done.stderr}")

    write_images(scratch / "two", MARKUP[:2], 20)
    write_images(scratch / "few", [*MARKUP, "cat", "dog"], 8)
    write_images(scratch / "many", [*MARKUP, *(f"class {n}" for n in range(997))], 1)
    # Pictures of this size are JPEGs, and smaller ones PNGs.
    run(*FIT.split(), "two", "-b8", "--out", "two-run", "--image-size=66", "--epochs=1")
    run(*FIT.split(), "few", "-b8", "--out", MARKUP[0], "--profiler", "ops")
    run(*FIT.split(), "many", "-b250", "--out", "many-run")
    with (scratch / "tags.csv").open("w") as file:
        paths = sorted((scratch / "few").rglob("*.png"))
        rows = [[path, "|".join(MARKUP[: 1 + at % 3][-2:])] for at, path in enumerate(paths)]
        csv.writer(file).writerows([["path", "tags"], *rows])
    run(*FIT.split(), "tags.csv", "-b8", "--multi-label", "--folds=2", "--out", "folds-run")
    run("report", "two-run", MARKUP[0], "many-run")
    return {
        "two": (scratch / "two-run/report.html", 3),
        "few": (scratch / MARKUP[0] / "report.html", 3),
        "many": (scratch / "many-run/report.html", 3),
        "folds": (scratch / "folds-run/report.html", 6),
        "all": (scratch / "report.html", 6),
    }


def faults(browser: Browser, file: Path, charts: int, screenshot: Path | None) -> list[str]:
    found: list[str] = []
    requests: list[str] = []
    page = browser.new_page(offline=True)
    page.on("console", lambda message: found.append(f"console: {message.text}"))
    page.on("pageerror", lambda error: found.append(f"error: {error}"))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    page.locator("summary").click()
    if screenshot:
        page.screenshot(path=screenshot, full_page=True)

    checks = {
        "the page alone is loaded": sum(not url.startswith("data:") for url in requests) == 1,
        "every chart is there": page.locator("svg:has(polyline)").count() == charts,
        "every file was read": page.locator(".problem").count() == 0,
        "there is a matrix": page.locator(".matrix, .map, .tags").count() > 0,
        "it says what was learned": page.locator("#findings .score").count() > 0,
        "there is a verdict": page.locator(".verdict p").count() > 0,
        "there are mistakes": page.locator(".gallery img").count() > 0,
        "pictures decode": page.evaluate("[...document.images].every(i => i.naturalWidth > 0)"),
        "names stay text": MARKUP[0] in page.locator("#mistakes").inner_text(),
        "no name became an element": page.locator("[onerror], script").count() == 0,
    }
    for width in [1280, 400]:
        page.set_viewport_size({"width": width, "height": 800})
        checks[f"it fits {width} px"] = page.evaluate("document.body.scrollWidth") <= width
    page.close()
    return found + [f"not true: {claim}" for claim, holds in checks.items() if not holds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flashover", type=Path, help="the binary")
    parser.add_argument("--chromium", default=shutil.which("chromium"), help="default: on PATH")
    parser.add_argument("--screenshots", type=Path, help="a folder for a picture of each page")
    options = parser.parse_args()
    if not options.chromium:
        parser.error("there is no chromium on PATH; install it, or give --chromium")

    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        pages = write_pages(options.flashover.resolve(), Path(scratch))
        browser = playwright.chromium.launch(executable_path=options.chromium, args=QUIET)
        for name, (file, charts) in pages.items():
            screenshot = options.screenshots and options.screenshots / f"{name}.png"
            if found := faults(browser, file, charts, screenshot):
                raise SystemExit("\n".join([f"the page {name!r} has faults:", *found]))
            print(f"{name}: {file.stat().st_size // 1024} KiB, no fault")
        browser.close()


if __name__ == "__main__":
    main()
