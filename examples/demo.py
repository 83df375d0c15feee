"""All five operators in a small model, then the Box-Cox layer in training. Run `make demo`."""

import copy
import statistics
import timeit
from collections.abc import Callable

import torch
from torch import Tensor, nn

import torch_ops


def model(x: Tensor, present: Tensor, lambda1: Tensor, prior: Tensor) -> Tensor:
    """Transform each row, shrink it towards a prior, and let the prior stand in for absent rows."""
    shape = torch_ops.broadcast_args(lambda1.shape, prior.shape)
    priors = torch_ops.broadcast_to(prior, shape)
    shrunk = torch_ops.lerp(torch_ops.box_cox(x, lambda1, 1.0), priors, 0.1)
    return torch_ops.select(present, shrunk, priors)


def plain_model(x: Tensor, present: Tensor, lambda1: Tensor, prior: Tensor) -> Tensor:
    log = (x + 1).clamp(min=1e-6).log()
    y = torch.where(lambda1 == 0, log, (lambda1 * log).expm1() / lambda1)
    return torch.where(present[:, None], torch.lerp(y, prior, 0.1), prior)


def milliseconds(call: Callable[[], Tensor]) -> float:
    return 1e3 * statistics.median(timeit.repeat(call, number=1, repeat=50))


def compare_with_plain_torch() -> None:
    x, present = torch.randn(4096, 256).exp(), torch.rand(4096) < 0.9
    lambda1 = torch.tensor([0, 1e-6, -0.5, 0.3]).repeat(64)
    arguments = x, present, lambda1, torch.tensor([0.5])
    reference = plain_model(*(t.double() if t.is_floating_point() else t for t in arguments))
    print("A model on [4096, 256] in float32, with its worst relative error against float64:")
    for mode, prepare in (("eager", lambda f: f), ("compiled", torch.compile(fullgraph=True))):
        times = []
        for name, function in (("torch_ops", prepare(model)), ("torch", prepare(plain_model))):
            error = (function(*arguments) / reference - 1).abs().max()
            times.append(milliseconds(lambda f=function: f(*arguments)))
            print(f"  {mode:9}{name:10}{times[-1]:6.2f} ms   error {error:.1e}")
        print(f"  {mode:9}speed-up  {times[1] / times[0]:6.1f}x")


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
