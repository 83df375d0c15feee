"""Draw docs/box_cox.png."""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_breast_cancer

import torch_ops

FEATURE = "area error"

table = load_breast_cancer()
x = torch.tensor(table.data[:, list(table.feature_names).index(FEATURE)])
layer = torch_ops.nn.BoxCox(1, learnable=False).fit(x)

figure = Figure((8, 2.6), layout="constrained")
titles = f"{FEATURE}, raw", f"after BoxCox, lambda1 = {layer.lambda1.item():.2f}"
for axes, values, title in zip(figure.subplots(1, 2), (x, layer(x)), titles, strict=True):
    axes.hist(values.numpy(), bins=40, color="#2b6cb0")
    axes.set(title=title, ylabel="rows")
    axes.spines[["top", "right"]].set_visible(False)
figure.savefig(Path(__file__).parent.parent / "docs" / "box_cox.png", dpi=100)
