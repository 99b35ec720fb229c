"""Show rows as a Markdown table and as a chart."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from benchmarks.rows import Row

HEAD = "| Measure | Allotment | Peer | Ratio | Target | Met |\n|---|---|---|---|---|---|"
_MET, _MISSED = "#2a7f62", "#c0392b"


def line(row: Row) -> str:
    ours = _spread(row.ours, row.unit) + (f"; {row.note}" if row.note else "")
    peer = f"{row.peer}: {_spread(row.peers, row.unit)}" if row.peers else ""
    ratio = "" if row.ratio is None else f"{_figure(row.ratio)}x"
    target = _target(row)
    met = "" if not target else "yes" if row.met else "NO"
    return f"| {' | '.join((row.measure, ours, peer, ratio, target, met))} |"


def draw(rows: Sequence[Row], path: Path) -> None:
    """Draw each row that has a peer and a target: its ratio as a bar from 1, and the target as a tick."""
    judged = [(row, row.ratio) for row in reversed(rows) if row.ratio and _target(row)]
    figure = Figure(figsize=(10, 1.2 + 0.5 * len(judged)), layout="constrained")
    axes = figure.subplots()
    for place, (row, ratio) in enumerate(judged):
        target = row.at_least or row.at_most or 1
        axes.barh(place, ratio - 1, left=1, height=0.5, color=_MET if row.met else _MISSED)
        axes.plot([target, target], [place - 0.35, place + 0.35], color="black")
        label = f"  {_figure(ratio)}x ({_target(row)})"
        axes.annotate(label, (max(ratio, target, 1), place), va="center", fontsize=9)
    axes.set_yticks(range(len(judged)), [f"{row.measure}\nagainst {row.peer}".replace("`", "") for row, _ in judged])
    axes.set_xscale("log")
    axes.set_xlim(axes.get_xlim()[0] / 1.2, axes.get_xlim()[1] * 4)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xlabel("Allotment's median over the peer's. A black tick is the target.")
    axes.tick_params(axis="y", labelsize=9, length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def _target(row: Row) -> str:
    unit = "x" if row.peers else f" {row.unit}".rstrip()
    bounds = (("at least", row.at_least), ("at most", row.at_most))
    return ", ".join(f"{words} {bound:,g}{unit}" for words, bound in bounds if bound is not None)


def _spread(samples: Sequence[float], unit: str) -> str:
    middle = f"{_figure(median(samples))} {unit}".rstrip()
    return middle if len(samples) == 1 else f"{middle} ({_figure(min(samples))} to {_figure(max(samples))})"


def _figure(value: float) -> str:
    """Three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"
