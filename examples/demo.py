"""The operators beside plain torch, then the Box-Cox layer in training. Run `make demo`."""

import copy
import timeit
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

import torch_ops

ops = torch.ops.myops
Function = Callable[..., Tensor]

ROWS = 32768  # enough that the fixed cost of a compiled call does not hide the kernels


def box_cox(x: Tensor, lambda1: Tensor) -> Tensor:
    return ops.box_cox(x, lambda1, 1.0)


def plain_box_cox(x: Tensor, lambda1: Tensor) -> Tensor:
    log = (x + 1).clamp(min=1e-6).log()
    return torch.where(lambda1 == 0, log, (lambda1 * log).expm1() / lambda1)


def model(x: Tensor, lambda1: Tensor, prior: Tensor, present: Tensor) -> Tensor:
    """The README's model: it pulls each row towards a prior, which stands in for absent rows."""
    priors = ops.broadcast_to(prior, ops.broadcast_args(x.shape, prior.shape))
    return ops.select(present, ops.lerp(box_cox(x, lambda1), priors, 0.1), priors)


def plain_model(x: Tensor, lambda1: Tensor, prior: Tensor, present: Tensor) -> Tensor:
    priors = prior.to(x.dtype).expand(torch.broadcast_shapes(x.shape, prior.shape))
    return torch.where(present[:, None], torch.lerp(plain_box_cox(x, lambda1), priors, 0.1), priors)


def gradient_by_lambda(function: Function, x: Tensor, lambda1: Tensor) -> Tensor:
    leaves = x.detach().requires_grad_(), lambda1.detach().requires_grad_()
    return torch.autograd.grad(function(*leaves), leaves, grad_outputs=x)[1]


def milliseconds(calls: Sequence[Callable[[], object]], number: int = 1) -> list[float]:
    """Each call's best time, since in a virtual machine some runs wait for the host's memory."""
    rounds = [[timeit.timeit(call, number=number) / number for call in calls] for _ in range(11)]
    return [1e3 * min(times) for times in zip(*rounds, strict=True)]


def compare_with_plain_torch() -> None:
    x, lambda1 = torch.randn(ROWS, 256).exp(), torch.tensor([0, 1e-6, -0.5, 0.3]).repeat(64)
    extras = torch.tensor([0.5]), torch.rand(ROWS) < 0.9
    off_zero = lambda1.double().where(lambda1 != 0, 1e-8)  # at 0 the formula has no gradient
    cases: dict[str, tuple[Function, Function, Function]] = {
        "box_cox": (box_cox, plain_box_cox, lambda f, *data: f(*data)),
        "with backward": (box_cox, plain_box_cox, gradient_by_lambda),
        "the README's model": (model, plain_model, lambda f, *data: f(*data, *extras)),
    }
    print(
        f"On [{ROWS}, 256] in float32, the best time and the worst relative error against float64:"
    )
    print(f"{'torch_ops':>44}{'torch':>17}{'speed-up':>22}")
    for mode, prepare in (("eager", lambda f: f), ("compiled", torch.compile(fullgraph=True))):
        for name, (ours, plain, run) in cases.items():
            reference = run(plain, x.double(), off_zero)
            calls = [partial(run, prepare(function), x, lambda1) for function in (ours, plain)]
            errors = [(call() / reference - 1).abs().max() for call in calls]
            times = milliseconds(calls)
            cells = [f"{t:9.2f} ms  {e:<7.1e}" for t, e in zip(times, errors, strict=True)]
            print(f"  {mode:9}{name:19}{''.join(cells)}{times[1] / times[0]:10.1f}x")


def compare_on_a_small_batch() -> None:
    lambda1, prior = torch.full((3,), 0.3, requires_grad=True), torch.ones(1, requires_grad=True)

    def batch(rows: int) -> tuple[Tensor, ...]:
        return torch.rand(rows, 3) * 100, lambda1, prior, torch.rand(rows) < 0.7

    small = batch(8)
    print("\nThe README's model on 8 rows in eager mode, where the cost of each call counts:")
    for name, run in (
        ("forward", lambda f: f(*small)),
        ("with backward", lambda f: f(*small).sum().backward()),
    ):
        ours, plain = milliseconds([partial(run, f) for f in (model, plain_model)], number=100)
        print(f"  {name:28}{1e3 * ours:9.0f} µs{1e3 * plain:18.0f} µs{plain / ours:19.1f}x")

    graphs = []

    def keep_graph(graph: torch.fx.GraphModule, _: list[Tensor]) -> torch.fx.GraphModule:
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    compiled = torch.compile(model, dynamic=True, backend=keep_graph)
    for rows in (8, 20, 500):
        compiled(*batch(rows))
    print(f"  Compiled for any batch size, it is {len(graphs)} graph.")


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
    compare_on_a_small_batch()
    learn_from_skewed_features()
