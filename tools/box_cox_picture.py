"""Draw docs/box_cox.png."""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_breast_cancer

from torch_ops.nn import BoxCox

FEATURE, BLUE = "area error", "#2b6cb0"

table = load_breast_cancer()
x = torch.tensor(table.data[:, list(table.feature_names).index(FEATURE)])
layer, bare = (BoxCox(1, learnable=False, tails=tails).fit(x) for tails in (True, False))

figure = Figure((10, 2.8), layout="constrained")
before, after, curves = figure.subplots(1, 3)
before.hist(x.numpy(), bins=40, color=BLUE)
before.set(title=f"{FEATURE}, raw", ylabel="rows")
after.hist(layer(x).numpy(), bins=40, color=BLUE)
after.set(title=f"after BoxCox, lambda1 = {layer.lambda1.item():.2f}", ylabel="rows")

inputs = torch.linspace(-8, 11, 2000, dtype=torch.float64).sinh()
curves.axvspan(x.min(), x.max(), color="0.9", label="fitted range")
curves.plot(inputs, bare(inputs), color="#c05621", linestyle="--", label="tails=False")
curves.plot(inputs, layer(inputs), color=BLUE, label="tails=True")
curves.set(
    title="beyond the data", xscale="symlog", xlabel="input", ylabel="output", ylim=(-16, 12)
)
curves.set_xticks([-1e3, -10, 0, 10, 1e3])
curves.legend(frameon=False, fontsize=8, loc="upper left")
for axes in figure.axes:
    axes.spines[["top", "right"]].set_visible(False)
figure.savefig(Path(__file__).parent.parent / "docs" / "box_cox.png", dpi=100)
