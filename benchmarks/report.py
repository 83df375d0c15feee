"""Results as text, as a Markdown table and as a chart."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from .harness import LIMIT, OURS

Result = dict[str, Any]


def duration(seconds: float) -> str:
    scale, unit = next(
        (s, u) for s, u in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if seconds >= s or u == "µs"
    )
    return f"{seconds / scale:.3g} {unit}"


def speedups(result: Result) -> dict[str, float]:
    times = {name: entry["seconds"] for name, entry in result["contenders"].items()}
    return {name: time / times[OURS] for name, time in times.items() if name not in (OURS, LIMIT)}


def fastest_peer(result: Result) -> tuple[str, float]:
    others = {name: ratio for name, ratio in speedups(result).items() if name != "one thread"}
    return min(others.items(), key=lambda item: item[1])


def text(result: Result) -> str:
    lines, ratios = [], speedups(result)
    for name, entry in result["contenders"].items():
        line = f"  {name:18}{duration(entry['seconds']):>9} ±{entry['spread'] / 2:4.0%}"
        line += f"{ratios[name]:8.2f}x" if name in ratios else " " * 9
        line += f"{entry['ulp']:10.3g} ULP" if "ulp" in entry else ""
        if target := result["targets"].get(name):
            line += f"   target {target}x: {'met' if ratios[name] >= target else 'MISSED'}"
        lines.append(line.rstrip())
    return "\n".join(lines)


def table(results: list[Result]) -> str:
    rows = [["Case", "Ours", "Limit", "Eager", "Inductor", "Fastest peer"], ["---"] * 6]
    for result in results:
        entries, ratios = result["contenders"], speedups(result)
        row = [result["case"]]
        row += [duration(entries[n]["seconds"]) if n in entries else "" for n in (OURS, LIMIT)]
        row += [f"{ratios[n]:.2f}x" if n in ratios else "" for n in ("eager", "Inductor")]
        rows.append([*row, "{1:.2f}x {0}".format(*fastest_peer(result))])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def chart(results: Result, path: Path) -> None:
    """The cases that have a target, or all if none has."""
    cases = [case for case in results["cases"] if case["targets"]] or results["cases"]
    figure = Figure((9, 1.2 + 0.27 * len(cases)), layout="constrained")
    axes = figure.subplots()
    names, best = [case["case"] for case in cases], [fastest_peer(case) for case in cases]
    colors = ["#2b6cb0" if ratio >= 1 else "#c05621" for _, ratio in best]
    bars = axes.barh(names, [ratio - 1 for _, ratio in best], left=1, color=colors)
    for bar, (peer, ratio) in zip(bars, best, strict=True):
        place = max(ratio, 1) * 1.05, bar.get_center()[1]
        axes.text(*place, f"{ratio:.{1 + (ratio < 2)}f}x {peer}", va="center", fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.4, 6 * max(ratio for _, ratio in best)), ylim=(len(cases), -1))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"Speed-up over the fastest peer\n{results['machine']}", fontsize=10)
    figure.savefig(path, dpi=110)
