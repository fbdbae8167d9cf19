"""Projects the efficiency of many ranks from the bucket times of a few. It measures nothing.

A ring of n ranks sums a bucket in 2(n-1) hops, in which each rank sends 2(n-1)/n of its bytes.
A step also gathers once, in n-1 hops. None of that is taken to overlap with computing, and no
rank to be slower than another.
"""

import math
from dataclasses import dataclass
from typing import Any

RANKS = [2, 8, 32, 128, 512]
# Assumed, and added to what was measured.
NETWORK_HOP_MS = 0.05
LINKS_GBIT = [10, 1]


@dataclass(frozen=True)
class Link:
    hop_ms: float
    byte_ms: float

    def over_network(self, gbit: float) -> "Link":
        return Link(self.hop_ms + NETWORK_HOP_MS, self.byte_ms + 8e-6 / gbit)

    def exchange_ms(self, ranks: int, gradient_bytes: int, bucket_bytes: int) -> float:
        hops = (2 * math.ceil(gradient_bytes / bucket_bytes) + 1) * (ranks - 1)
        return hops * self.hop_ms + 2 * (ranks - 1) / ranks * gradient_bytes * self.byte_ms


def measured_link(buckets: dict[str, Any]) -> Link:
    hops = 2 * (buckets["ranks"] - 1)
    sent = hops / buckets["ranks"] * buckets["bucket_bytes"]
    return Link(buckets["tiny_ms"] / hops, (buckets["bucket_ms"] - buckets["tiny_ms"]) / sent)


def table(buckets: dict[str, Any], gradient_bytes: int, step_ms: float) -> str:
    """Each cell is a step's time in exchange, and the efficiency that this leaves."""
    measured = measured_link(buckets)
    links = {"The measured link": measured}
    links |= {f"Plus {gbit} Gbit/s": measured.over_network(gbit) for gbit in LINKS_GBIT}
    lines = [f"| Ranks (projected) | {' | '.join(links)} |", "|--:" * (1 + len(links)) + "|"]
    for ranks in RANKS:
        sizes = (ranks, gradient_bytes, buckets["bucket_bytes"])
        times = [link.exchange_ms(*sizes) for link in links.values()]
        cells = [f"{ms:.0f} ms, {step_ms / (step_ms + ms):.0%}" for ms in times]
        lines.append(f"| {ranks} | {' | '.join(cells)} |")
    return "\n".join(lines)
