"""Sets results of normshift_bench beside the recorded peers: Markdown tables, and optionally a chart."""

import argparse
import csv
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

Row = dict[str, str]
NOISE = 1.03


@dataclass
class Comparison:
    """Times in floors: the peer's against its recorded floor, ours against the faster of that and our own."""

    row: Row
    ours: float
    peer: float
    peer_name: str


def read(path: Path) -> dict[tuple[str, ...], Row]:
    with path.open(newline="") as file:
        return {tuple(v for k, v in row.items() if not k.endswith("_us")): row for row in csv.DictReader(file)}


def compare(results: Path, peers: Path) -> dict[str, list[Comparison]]:
    ours = read(results)
    families = defaultdict(list)
    for key, row in read(peers).items():
        if key not in ours:
            continue
        time, name = min((float(v), k[:-3]) for k, v in row.items() if k.endswith("_us") and k != "floor_us" and v)
        # If our floor kernel ran slower than the recorded one, that must not count in our favour.
        floor = min(float(ours[key]["floor_us"]), float(row["floor_us"]))
        direction = f" {row['pass']}" if row["op"].endswith("norm") else ""
        family = f"{row['op'].replace('_', ' ')}{direction}, {row['layout'].replace('_', '-')}"
        families[family].append(
            Comparison(row, float(ours[key]["normshift_us"]) / floor, time / float(row["floor_us"]), name)
        )
    return families


def means(family: list[Comparison]) -> tuple[float, float]:
    return geometric_mean(one.ours for one in family), geometric_mean(one.peer for one in family)


def print_tables(families: dict[str, list[Comparison]]) -> None:
    print("| Family | Workloads | normshift | Best peer | Speed-up |\n|---|---|---|---|---|")
    for name, family in families.items():
        ours, peer = means(family)
        print(f"| {name} | {len(family)} | {ours:.2f} | {peer:.2f} | {peer / ours:.2f} |")
    print("\n| Slower than its best peer | Shape | normshift | Best peer |\n|---|---|---|---|")
    for name, family in families.items():
        for one in family:
            if one.ours > one.peer * NOISE:
                shape = "{dtype} {n}x{c}x{spatial}".format(**one.row)
                print(f"| {name} | {shape} | {one.ours:.2f} | {one.peer:.2f}, {one.peer_name.replace('_', ' ')} |")


def chart(families: dict[str, list[Comparison]], title: str) -> str:
    left, top, pitch, scale = 270, 60, 30, 115
    height = top + pitch * len(families) + 10
    ours_colour, peer_colour = "#1a7f5a", "#a0a6ad"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="730" height="{height}"',
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="20" font-weight="bold">{title}: time in floors, where 1 is a plain copy</text>',
        f'<text x="{left}" y="45" fill="{ours_colour}">■ normshift</text>',
        f'<text x="{left + 95}" y="45" fill="#666">■ the best peer on each workload</text>',
    ]
    for index, (name, family) in enumerate(families.items()):
        y = top + index * pitch
        parts.append(f'<text x="{left - 8}" y="{y + 16}" text-anchor="end">{name}</text>')
        for offset, colour, value in zip((0, 12), (ours_colour, peer_colour), means(family), strict=True):
            parts.append(f'<rect x="{left}" y="{y + offset}" width="{value * scale:.0f}" height="11" fill="{colour}"/>')
            parts.append(f'<text x="{left + value * scale + 4:.0f}" y="{y + offset + 10}">{value:.2f}</text>')
    parts.append(f'<path d="M{left + scale} {top - 5}V{height - 8}" stroke="black" stroke-dasharray="3"/></svg>')
    return "\n".join(parts) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--peers", type=Path, default=Path(__file__).parent / "results/peers_h100.csv")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    parser.add_argument("--title", default="H100")
    options = parser.parse_args()

    families = compare(options.results, options.peers)
    print_tables(families)
    if options.chart:
        options.chart.write_text(chart(families, options.title))


if __name__ == "__main__":
    main()
