"""Sets results of normshift_bench beside those of peers: Markdown tables, and optionally a chart."""

import argparse
import csv
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from chart import paired_bars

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
    with path.open(newline="", encoding="utf-8-sig") as file:
        return {tuple(v for k, v in row.items() if not k.endswith("_us")): row for row in csv.DictReader(file)}


def compare(results: Path, peer_files: list[Path]) -> dict[str, list[Comparison]]:
    tables = [read(path) for path in peer_files]
    families = defaultdict(list)
    for key, row in read(results).items():
        # A file without floors is from the same run as ours.
        peers = [{"floor_us": row["floor_us"]} | table[key] for table in tables if key in table]
        times = [
            (float(time) / float(peer["floor_us"]), column.removesuffix("_us"))
            for peer in peers
            for column, time in peer.items()
            if column.endswith("_us") and column != "floor_us" and time
        ]
        if not times:
            continue
        # If our floor kernel ran slower than a recorded one, that must not count in our favour.
        floor = min(float(one["floor_us"]) for one in (row, *peers))
        direction = "" if row["op"] in ("shift", "batch_norm_inference") else f" {row['pass']}"
        family = f"{row['op'].replace('_', ' ')}{direction}, {row['layout'].replace('_', '-')}"
        families[family].append(Comparison(row, float(row["normshift_us"]) / floor, *min(times)))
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


def report(results: Path, peer_files: list[Path], chart: Path | None, card: str) -> None:
    families = compare(results, peer_files)
    print_tables(families)
    if chart:
        title = f"{card}: time in floors, where 1 is a plain copy"
        rows = {name: means(family) for name, family in families.items()}
        chart.write_text(paired_bars(title, ("normshift", "the best peer on each workload"), rows), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    recorded = Path(__file__).parent / "results/peers_h100.csv"
    parser.add_argument("--peers", type=Path, nargs="+", default=[recorded], help="recorded, or from compare.py")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    parser.add_argument("--title", default="H100")
    options = parser.parse_args()
    report(options.results, options.peers, options.chart, options.title)


if __name__ == "__main__":
    main()
