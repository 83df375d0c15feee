"""From a DataFrame to a served model: train, save a checkpoint, load it, and predict for one row.

The data is the Breast Cancer Wisconsin (Diagnostic) table of Wolberg, Street and Mangasarian, as
scikit-learn ships it. Its 30 measurements are skewed, and range from 0.001 to 4,000.
"""

import tempfile
from pathlib import Path

import pandas as pd
import torch
from sklearn.datasets import load_breast_cancer
from torch import nn

from torch_ops.nn import YeoJohnson

FEATURES = 30


def new_model(layer: YeoJohnson) -> nn.Sequential:
    return nn.Sequential(layer, nn.Linear(FEATURES, 1), nn.Flatten(0))


def train(table: pd.DataFrame, checkpoint: Path) -> None:
    labels = torch.tensor(table["target"].to_numpy(), dtype=torch.float32)
    # The layer keeps the names of its columns, and turns a missing value into the mean.
    model = new_model(YeoJohnson(FEATURES, nan=0).fit(table.drop(columns="target")))

    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(300):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(table), labels).backward()
        optimizer.step()
    torch.save(model.state_dict(), checkpoint)


def load(checkpoint: Path) -> nn.Sequential:
    model = new_model(YeoJohnson(FEATURES, nan=0))
    model.load_state_dict(torch.load(checkpoint))  # This brings the names too.
    return model.eval().requires_grad_(False)


if __name__ == "__main__":
    torch.manual_seed(0)
    table = load_breast_cancer(as_frame=True).frame.sample(frac=1, random_state=0)
    seen, unseen = table[:450], table[450:]
    with tempfile.TemporaryDirectory() as folder:
        train(seen, Path(folder, "model.pt"))
        served = load(Path(folder, "model.pt"))

    is_right = (served(unseen) > 0).numpy() == unseen["target"]
    print(f"accuracy on unseen rows: {is_right.mean():.3f}")

    # A request may hold its fields in any order, and others besides.
    request = {"patient": "A-17", **unseen.iloc[0].sort_index()}
    print(f"probability of benign for one row: {served(request).sigmoid().item():.3f}")
