"""All five operators in a small model, then the Box-Cox layer in training. Run `make demo`."""

import copy
import statistics
import timeit
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

import torch_ops


def model(x: Tensor, present: Tensor, lambda1: Tensor, prior: Tensor) -> Tensor:
    """Transform a table, shrink it towards a prior, and let that stand in for what is absent."""
    shape = torch_ops.broadcast_args(lambda1.shape, prior.shape)
    priors = torch_ops.broadcast_to(prior, shape)
    shrunk = torch_ops.lerp(torch_ops.box_cox(x, lambda1, 1.0), priors, 0.1)
    return torch_ops.select(present, shrunk, priors)


def plain_model(x: Tensor, present: Tensor, lambda1: Tensor, prior: Tensor) -> Tensor:
    log = (x + 1).clamp(min=1e-6).log()
    y = torch.where(lambda1 == 0, log, (lambda1 * log).expm1() / lambda1)
    return torch.where(present.view(len(x), -1), torch.lerp(y, prior, 0.1), prior)


def milliseconds(calls: list[Callable[[], object]]) -> list[float]:
    """Each call's median time. They take turns, so that all meet the same noise."""
    rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(40)]
    return [1e3 * statistics.median(times) for times in zip(*rounds, strict=True)]


def compare_with_plain_torch() -> None:
    x, lambda1 = torch.randn(4096, 256).exp(), torch.tensor([0, 1e-6, -0.5, 0.3]).repeat(64)
    prior, compiled = torch.tensor([0.5]), torch.compile(fullgraph=True, dynamic=False)
    print("A model on [4096, 256] in float32: its time, and worst relative error against float64")
    print(f"{'torch_ops':>37}{'torch':>22}{'speed-up':>19}")
    for absent, shape in (("values", x.shape), ("rows", [len(x)])):
        present = torch.rand(shape) < 0.9
        reference = plain_model(x.double(), present, lambda1.double(), prior.double())
        for mode, prepare in (("eager", lambda f: f), ("compiled", compiled)):
            calls = [partial(prepare(f), x, present, lambda1, prior) for f in (model, plain_model)]
            errors = [(call() / reference - 1).abs().max() for call in calls]
            times = milliseconds(calls)
            cells = [f"{t:9.2f} ms  {e:.1e} " for t, e in zip(times, errors, strict=True)]
            print(f"  absent {absent:7}{mode:9}{''.join(cells)}{times[1] / times[0]:8.1f}x")


def train(network: nn.Module, x: Tensor, target: Tensor, compiled: bool) -> float:
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    forward = torch.compile(network, fullgraph=True) if compiled else network
    for _ in range(400):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(forward(x), target)
        loss.backward()
        optimizer.step()
    return loss.item()


def learn_from_skewed_features() -> None:
    lambdas, hidden = torch.tensor([-0.4, 0.0, 0.2, 0.4]), torch.randn(20_000, 4) / 2
    x = torch_ops.inv_box_cox(hidden, lambdas) * torch.tensor([1e-3, 1, 40, 5e4])
    target = hidden.sum(1, keepdim=True) + 0.05 * torch.randn(20_000, 1)
    layer = torch_ops.nn.BoxCox(4).fit(x)
    print("\nSkewed features, and a linear model whose loss cannot go below 0.0025:")
    for name, values in (("true lambdas", lambdas), ("fitted lambdas", layer.lambda1)):
        print(f"  {name:30}", *(f"{value:6.3f}" for value in values.tolist()))
    head, standardized = nn.Linear(4, 1), (x - x.mean(0)) / x.std(0)
    for mode in ("eager", "compiled"):
        for name, network, data in (
            ("without the layer", head, standardized),
            ("with the layer", nn.Sequential(layer, head), x),
        ):
            loss = train(copy.deepcopy(network), data, target, mode == "compiled")
            print(f"  {mode:9}loss {name:17}{loss:7.4f}")


if __name__ == "__main__":
    torch.manual_seed(0)
    print(f"Instruction set: {torch_ops.cpu_capability()}\n")
    compare_with_plain_torch()
    learn_from_skewed_features()
