"""Draws the pickup figures of a run as SVG.

python benchmarks/plot.py results.json [SYSTEM...] > docs/images/pickup.svg
"""

import json
import math
import statistics
import sys
from pathlib import Path

PANELS = (("latency-idle", "pickup", "Idle"), ("latency-load", "load", "At 500 jobs a second"))
LEFT, WIDTH, ROW = 130, 470, 24


def draw(results: dict[str, dict[str, list[dict[str, dict[str, float]]]]]) -> str:
    figures = {
        (title, system): [
            statistics.median(run["metrics"][f"{prefix}_{at}_ms"] for run in found[scenario])
            for at in ("p50", "p99")
        ]
        for scenario, prefix, title in PANELS
        for system, found in results.items()
    }
    scale = WIDTH / math.ceil(max(p99 for _, p99 in figures.values()))
    parts, y = [], 6
    for _, _, title in PANELS:
        y += ROW
        parts.append(f'<text x="12" y="{y}" font-weight="bold">{title}: pickup, p50 / p99</text>')
        for system in results:
            y += ROW
            p50, p99 = figures[title, system]
            colour = "#0e8f9c" if system == "pumphouse" else "#75828e"
            parts.append(f'<text x="{LEFT - 8}" y="{y}" text-anchor="end">{system}</text>')
            for value, opacity in (p99, 0.3), (p50, 1):
                parts.append(
                    f'<rect x="{LEFT}" y="{y - 13}" width="{value * scale:.1f}" height="17"'
                    f' fill="{colour}" opacity="{opacity}"/>'
                )
            label = f"{p50:.2f} / {p99:.2f} ms"
            parts.append(f'<text x="{LEFT + p99 * scale + 6:.1f}" y="{y}">{label}</text>')
        y += ROW // 2
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="730" height="{y + 6}" fill="#16212b"'
        ' font-family="sans-serif" font-size="13">\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>"
    )


if __name__ == "__main__":
    measured = json.loads(Path(sys.argv[1]).read_text())["results"]
    print(draw({system: measured[system] for system in sys.argv[2:] or measured}))
