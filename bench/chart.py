"""A bar chart in SVG, with two bars for each row and a dashed line at 1."""

Pair = tuple[float, float]
COLOURS = ("#1a7f5a", "#858c94")


def paired_bars(title: str, legend: tuple[str, str], rows: dict[str, Pair]) -> str:
    left, top, pitch, longest = 270, 60, 30, 410
    scale = longest / max(max(pair) for pair in rows.values())
    height = top + pitch * len(rows) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="730" height="{height}"',
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="20" font-weight="bold">{title}</text>',
        f'<text x="{left}" y="45" fill="{COLOURS[0]}">■ {legend[0]}</text>',
        f'<text x="{left + 95}" y="45" fill="{COLOURS[1]}">■ {legend[1]}</text>',
        f'<path d="M{left + scale:.0f} {top - 5}V{height - 8}" stroke="black" stroke-dasharray="3"/>',
    ]
    for index, (name, pair) in enumerate(rows.items()):
        y = top + index * pitch
        parts.append(f'<text x="{left - 8}" y="{y + 16}" text-anchor="end">{name}</text>')
        for offset, colour, value in zip((0, 12), COLOURS, pair, strict=True):
            parts.append(f'<rect x="{left}" y="{y + offset}" width="{value * scale:.0f}" height="11" fill="{colour}"/>')
            parts.append(f'<text x="{left + value * scale + 4:.0f}" y="{y + offset + 10}">{value:.2f}</text>')
    return "\n".join([*parts, "</svg>\n"])
