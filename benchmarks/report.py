"""Results as text, as a Markdown table and as a chart."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from .harness import OURS

Result = dict[str, Any]

# The cases in the chart, and their labels there.
HEADLINES = {
    "box_cox [4096, 256]": "box_cox",
    "box_cox with backward": "box_cox with backward",
    "yeo_johnson [4096, 256]": "yeo_johnson",
    "BoxCox [4096, 256]": "BoxCox layer",
    "BoxCox with backward": "BoxCox layer with backward",
    "YeoJohnson [4096, 256]": "YeoJohnson layer",
    "YeoJohnson with backward": "YeoJohnson layer with backward",
    "lerp [4096, 256]": "lerp",
    "select random mask": "select, a random mask",
    "select padding mask": "select, a padding mask",
    "select row mask": "select, a mask for each row",
    "broadcast_to [13] to [65536, 13]": "broadcast_to",
}


def duration(seconds: float) -> str:
    scale, unit = next(
        (s, u) for s, u in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if seconds >= s or u == "µs"
    )
    return f"{seconds / scale:.3g} {unit}"


def speedups(result: Result) -> dict[str, float]:
    times = {name: entry["seconds"] for name, entry in result["contenders"].items()}
    return {name: time / times[OURS] for name, time in times.items() if name != OURS}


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
    rows = [["Case", "Our time", "Speed-up over each contender"], ["---"] * 3]
    for result in results:
        ratios = ", ".join(f"{ratio:.2f}x {name}" for name, ratio in speedups(result).items())
        rows.append([result["case"], duration(result["contenders"][OURS]["seconds"]), ratios])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def chart(results: Result, path: Path) -> None:
    """The headline cases, each beside the fastest way to do the same in torch."""
    cases = {case["case"]: case for case in results["cases"]}
    bars = {
        label: min(speedups(cases[name])[peer] for peer in ("eager", "Inductor"))
        for name, label in HEADLINES.items()
        if name in cases
    }
    if not bars:
        return
    figure = Figure((8, 1.3 + 0.32 * len(bars)), layout="constrained")
    axes = figure.subplots()
    drawn = axes.barh(list(bars), list(bars.values()), color="#2b6cb0")
    axes.bar_label(drawn, [f"{ratio:.1f}x" for ratio in bars.values()], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("Speed-up over the faster of eager and compiled torch")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(f"float32, one thread, {results['machine']}", fontsize=10)
    figure.savefig(path, dpi=110)
