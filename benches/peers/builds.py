"""Compares the speed and the memory of two builds, on a member of every family.

Usage: python benches/peers/builds.py BEFORE AFTER [--arch NAME...] [--work train|infer] [OPTION...]

The builds take turns, and each one's figure is the median step of its best round. Further options
go to `flashover bench`. `--arch resnet50:my_resnet50` gives each build a name of its own.
"""

import argparse
import statistics

from binary import run_json
from members import MEMBERS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("builds", nargs=2)
    parser.add_argument("--arch", nargs="+", default=list(MEMBERS))
    parser.add_argument("--work", choices=["train", "infer"], default="train")
    parser.add_argument("--rounds", type=int, default=3)
    arguments, options = parser.parse_known_args()

    print(f"{'ms before':>30}{'after':>9}{'speed':>7}{'MiB before':>12}{'after':>7}{'ratio':>7}")
    gains = []
    for arch in arguments.arch:
        first, _, second = arch.partition(":")
        commands = [
            [build, "bench", arguments.work, "--arch", name, "--device=cpu", "--json", *options]
            for build, name in zip(arguments.builds, [first, second or first], strict=True)
        ]
        rounds = [[run_json(*command) for command in commands] for _ in range(arguments.rounds)]
        sides = list(zip(*rounds, strict=True))
        old, new = (min(it["step_ms"]["median"] for it in side) for side in sides)
        was, now = (min(it["peak_rss_bytes"] for it in side) / 2**20 for side in sides)
        gains.append(old / new)
        print(
            f"{first:20}{old:10.2f}{new:9.2f}{old / new:7.2f}{was:12.0f}{now:7.0f}{now / was:7.2f}",
            flush=True,
        )
    print(f"the geometric mean of the speeds is {statistics.geometric_mean(gains):.3f}")


if __name__ == "__main__":
    main()
