"""Results as text, as a Markdown table and as a chart."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from .harness import OURS

Result = dict[str, Any]


def duration(seconds: float) -> str:
    scale, unit = next(
        (s, u) for s, u in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if seconds >= s or u == "µs"
    )
    return f"{seconds / scale:.3g} {unit}"


def speedups(result: Result) -> dict[str, float]:
    times = {name: entry["seconds"] for name, entry in result["contenders"].items()}
    return {name: time / times[OURS] for name, time in times.items() if name != OURS}


def peers(result: Result) -> dict[str, float]:
    return {name: r for name, r in speedups(result).items() if name not in result["baselines"]}


def fastest_peer(result: Result) -> tuple[str, float]:
    return min(peers(result).items(), key=lambda item: item[1])


def text(result: Result) -> str:
    lines, ratios = [], speedups(result)
    for name, entry in result["contenders"].items():
        line = f"  {name:18}{duration(entry['seconds']):>9} ±{entry['spread'] / 2:4.0%}"
        line += f"{ratios[name]:8.2f}x" if name in ratios else " " * 9
        line += f"{entry['ulp']:10.3g} ULP" if "ulp" in entry else ""
        if target := result["targets"].get(name):
            line += f"   target {target}x: {'met' if ratios[name] >= target else 'MISSED'}"
        lines.append(line.rstrip())
    if result["megabytes"] is not None:
        lines.append(f"  ours needs {result['megabytes']:.0f} MB")
    return "\n".join(lines)


def table(results: list[Result]) -> str:
    rows = [["Case", "Ours", "Eager", "Inductor", "Fastest peer", "Beside"], ["---"] * 6]
    for result in results:
        ratios = speedups(result)
        row = [result["case"], duration(result["contenders"][OURS]["seconds"])]
        row += [f"{ratios[n]:.2f}x" if n in ratios else "" for n in ("eager", "Inductor")]
        mark = "" if {"JAX", "ONNX Runtime"} <= set(ratios) else " †"
        row += ["{1:.2f}x {0}".format(*fastest_peer(result)) + mark if peers(result) else ""]
        rows.append(
            [*row, ", ".join(f"{ratios[n]:.2f}x {n}" for n in result["baselines"] if n in ratios)]
        )
    text = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"{text}\n† JAX and ONNX Runtime sit out, so a faster peer may exist.\n"


def chart(results: Result, path: Path) -> None:
    """The cases that have a peer and a target."""
    cases = [case for case in results["cases"] if case["targets"] and peers(case)]
    if not cases:
        return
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
