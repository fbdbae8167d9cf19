"""Reads a run's event files with TensorBoard's own reader, and compares them with its CSV file.

Usage: check_tensorboard.py RUN_DIR
"""

import csv
import math
import sys
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

Series = dict[str, list[tuple[int, float]]]


def from_events(run: Path) -> Series:
    events = EventAccumulator(str(run), size_guidance={"scalars": 0})
    events.Reload()
    tags = events.Tags()["scalars"]
    return {tag: [(point.step, point.value) for point in events.Scalars(tag)] for tag in tags}


def from_csv(run: Path) -> Series:
    series: Series = {}
    with (run / "metrics.csv").open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            step = int(row.pop("step"))
            for name, cell in row.items():
                if cell:
                    series.setdefault(name, []).append((step, float(cell)))
    return series


def agree(found: list[tuple[int, float]], expected: list[tuple[int, float]]) -> bool:
    """Whether the steps are equal and the values are too, as far as an event's f32 holds them."""
    return len(found) == len(expected) and all(
        a[0] == b[0] and math.isclose(a[1], b[1], rel_tol=1e-6)
        for a, b in zip(found, expected, strict=True)
    )


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    run = Path(sys.argv[1])
    found, expected = from_events(run), from_csv(run)
    if not expected:
        sys.exit(f"{run} has logged nothing")
    for name in sorted(found.keys() | expected.keys()):
        if not agree(found.get(name, []), expected.get(name, [])):
            sys.exit(f"{name}: TensorBoard has {found.get(name)}, the CSV {expected.get(name)}")
    points = sum(len(series) for series in found.values())
    print(f"TensorBoard reads all {points} points of {len(found)} series")


if __name__ == "__main__":
    main()
