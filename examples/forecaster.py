"""A compiled forecaster for series that it has never seen, with prediction intervals.

Each window of history gets a power transform of its own inside `forward`. So the network sees
every series on one scale, whether it counts a few sales or millions.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

import torch_ops

HISTORY, HORIZON = 48, 12
QUANTILES = torch.tensor([0.05, 0.5, 0.95])


class Forecaster(nn.Module):
    """Maps `[series, HISTORY]` to the `QUANTILES` of `[series, HORIZON]`, in raw units."""

    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(
            nn.Linear(HISTORY, 128), nn.ReLU(), nn.Linear(128, 2 * HORIZON)
        )

    def predict(self, history: Tensor) -> tuple[torch_ops.Scaler, Tensor, Tensor]:
        """Each window's scaler, and the mean and spread of a normal forecast on its scale."""
        scaler = torch_ops.fit_windows(history, dim=1, nonnegative=True)
        loc, log_scale = self.network(scaler.transform(history, nan=0)).chunk(2, dim=1)
        return scaler, loc, log_scale.exp()

    def loss(self, history: Tensor, future: Tensor) -> Tensor:
        scaler, loc, scale = self.predict(history)
        return (scale.log() + ((scaler.transform(future) - loc) / scale).square() / 2).mean()

    def forward(self, history: Tensor) -> Tensor:
        scaler, loc, scale = self.predict(history)
        # The transform is increasing, so it maps the normal's quantiles to those of the raw values.
        return scaler.inverse(loc + scale * torch.special.ndtri(QUANTILES)[:, None, None])

    def mean(self, history: Tensor) -> Tensor:
        """The forecast to add up. A sum of medians would fall short of the total."""
        scaler, loc, scale = self.predict(history)
        return scaler.inverse_mean(loc, scale)


def new_series(count: int) -> tuple[Tensor, Tensor]:
    """The history and future of monthly series with their own level, trend, season and noise.

    A fifth of them are young. They began a year ago, and have risen steadily since.
    """
    months = torch.arange(HISTORY + HORIZON)
    level, trend, season, phase = torch.rand(4, count, 1)
    log = 0.02 * (trend - 0.5) * months + season * torch.sin(2 * torch.pi * (months / 12 + phase))
    established = (log + 0.2 * torch.randn_like(log)).exp()

    age = months - (HISTORY - 12)
    young = (1 + 0.1 * trend * age) * (0.03 * torch.randn_like(log)).exp()
    young[:, age < 0] = torch.nan

    values = (2 + 12 * level).exp() * torch.where(torch.rand(count, 1) < 0.2, young, established)
    return values[:, :HISTORY], values[:, HISTORY:]


def train(model: Forecaster, next_batch: Callable[[], tuple[Tensor, Tensor]], steps: int) -> None:
    loss = torch.compile(model.loss, fullgraph=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(*next_batch()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()


if __name__ == "__main__":
    torch.manual_seed(0)
    model = Forecaster()
    train(model, lambda: new_series(256), steps=600)

    history, future = new_series(2000)
    with torch.no_grad():
        low, median, high = torch.compile(model, fullgraph=True)(history)
        mean = model.mean(history)
    print(f"median relative error: {(median / future - 1).abs().median():.3f}")
    print(f"coverage of the 90% interval: {((low < future) & (future < high)).float().mean():.3f}")
    print(f"total of the mean forecasts: {mean.sum():.4g}")
    print(f"true total: {future.sum():.4g}")
