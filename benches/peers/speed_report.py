"""Turns the results of speed.py into Markdown tables and the README's chart."""

import argparse
import json
import math
from html import escape
from pathlib import Path
from statistics import geometric_mean
from typing import Any

Case = dict[str, Any]

VERSION = 1
TITLES = {
    "train": "Training",
    "train-bf16": "Training in bf16",
    "infer": "Inference",
    "infer-1": "Inference",
}
VARIANTS = {
    "eager": "PyTorch, eager",
    "compiled": "PyTorch, compiled",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
}


def save(cases: list[Case], path: Path) -> None:
    path.write_text(json.dumps({"version": VERSION, "cases": cases}, indent=1) + "\n")


def load(path: Path) -> list[Case]:
    results = json.loads(path.read_text())
    if results.get("version") != VERSION:
        raise SystemExit(f"{path} is not version {VERSION} of speed.py's results")
    return list(results["cases"])


def speed(case: Case, side: str) -> float:
    """Images a second in the side's best round."""
    return float(case["batch_size"] * 1e3 / min(case["step_ms"][side]))


def lead(case: Case) -> float:
    """Flashover's speed as a multiple of that of its fastest peer."""
    peers = [speed(case, variant) for variant in VARIANTS if variant in case["step_ms"]]
    return speed(case, "flashover") / max(peers)


def title(case: Case) -> str:
    return f"{TITLES[case['work']]}, batch {case['batch_size']}"


def by_work(cases: list[Case]) -> list[list[Case]]:
    groups = ([case for case in cases if case["work"] == work] for work in TITLES)
    return [group for group in groups if group]


def describe(case: Case) -> str:
    lines = [f"{case['arch']}: {title(case)}: {lead(case):.2f}x"]
    for side, times in case["step_ms"].items():
        rounds = " ".join(f"{time:.1f}" for time in times)
        lines.append(f"  {side:12}{speed(case, side):8.1f} img/s, from rounds of {rounds} ms")
    return "\n".join(lines)


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in [header, *rows]]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines) if rows else ""


def mebibytes(count: int) -> str:
    return f"{count / 2**20:,.0f}"


def speed_table(cases: list[Case]) -> str:
    variants = [it for it in VARIANTS if any(it in case["step_ms"] for case in cases)]
    rows = []
    for group in by_work(cases):
        for case in group:
            sides = ["flashover", *variants]
            speeds = [f"{speed(case, it):.1f}" if it in case["step_ms"] else "" for it in sides]
            work = title(case) if case is group[0] else ""
            rows.append([work, f"`{case['arch']}`", *speeds, f"{lead(case):.2f}×"])
        mean = geometric_mean(map(lead, group))
        rows.append(["", "mean", "", *[""] * len(variants), f"**{mean:.2f}×**"])
    peers = [VARIANTS[variant] for variant in variants]
    return table(["Work", "Model", "Flashover img/s", *peers, "Flashover is"], rows)


def memory_table(cases: list[Case]) -> str:
    rows = []
    for case in cases:
        if case["peer_peak_bytes"]:
            ours, theirs = case["peak_bytes"]["flashover"], case["peer_peak_bytes"]
            sizes = [mebibytes(ours), mebibytes(theirs), f"{ours / theirs:.2f}×"]
            rows.append([f"`{case['arch']}`", *sizes])
    return table(["Model", "Flashover MiB", "PyTorch MiB", "Flashover takes"], rows)


def scaling_table(cases: list[Case]) -> str:
    rows = []
    for case in (case for group in by_work(cases) for case in group):
        if "one thread" in case["step_ms"]:
            one, many = speed(case, "one thread"), speed(case, "flashover")
            gain = f"{many / one:.2f}× on {case['threads']}"
            rows.append([title(case), f"`{case['arch']}`", f"{one:.1f}", gain])
    return table(["Work", "Model", "img/s on one thread", "More threads give"], rows)


def closer_table(cases: list[Case]) -> str:
    rows = []
    for case in cases:
        for side in ["JPEGs", "bf16-mixed", "16-mixed"]:
            if side in case["step_ms"]:
                share = speed(case, side) / speed(case, "flashover")
                figures = [f"{speed(case, side):.1f}", f"{share:.0%}"]
                peak = mebibytes(case["peak_bytes"][side])
                rows.append([f"`{case['arch']}`", side, *figures, peak])
    return table(["Model", "Trained with", "img/s", "Of synthetic f32", "Peak MiB"], rows)


def tables(cases: list[Case]) -> str:
    each = (make(cases) for make in [speed_table, memory_table, scaling_table, closer_table])
    return "\n\n".join(filter(None, each))


def chart(cases: list[Case]) -> str:
    """A panel for each work, with a bar for each model and a line where the peer stands."""
    groups, archs = by_work(cases), list(dict.fromkeys(case["arch"] for case in cases))
    left, top, panel, row = 112, 78, 216, 26
    bottom = top + row * len(archs)
    width, height = left + panel * len(groups), bottom + 28
    unit = (panel - 56) / (math.ceil(2 * max(map(lead, cases))) / 2)
    heading = "Flashover's speed as a multiple of its fastest peer's"

    def text(x: float, y: float, content: str, attributes: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{escape(content)}</text>'

    bold, quiet = ' font-weight="600"', ' fill="#59636e"'
    parts = [
        f"<title>{escape(heading)}</title>",
        f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
        text(14, 24, heading, f'{bold} font-size="15"'),
        *(text(14, top + row * index + 17, arch) for index, arch in enumerate(archs)),
    ]
    for index, group in enumerate(groups):
        x, mean = left + panel * index, geometric_mean(map(lead, group))
        parts.append(text(x, top - 24, title(group[0]), bold))
        parts.append(text(x, top - 8, f"mean {mean:.2f}×", quiet))
        for case in group:
            y, length = top + row * archs.index(case["arch"]), lead(case) * unit
            parts.append(
                f'<rect x="{x}" y="{y + 4}" width="{length:.1f}" height="18" fill="#e8590c"/>'
            )
            parts.append(text(x + max(length, unit) + 6, y + 17, f"{lead(case):.2f}×"))
        parts.append(f'<path d="M{x + unit:.1f} {top}V{bottom + 2}" stroke="#1f2328"/>')
        parts.append(text(x + unit, bottom + 16, "peer", f'{quiet} text-anchor="middle"'))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img"'
        f' viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">'
    )
    return "\n".join([opening, *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="what speed.py wrote to --out")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    options = parser.parse_args()
    cases = load(options.results)
    print(tables(cases))
    if options.chart:
        options.chart.write_text(chart(cases))


if __name__ == "__main__":
    main()
