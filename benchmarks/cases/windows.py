"""A forecaster's steps on log-normal windows. A target below 1 allows us to take longer."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import torch
from sklearn.preprocessing import PowerTransformer
from torch import Tensor

from torch_ops import Scaler, fit_windows
from torch_ops.nn import BoxCox

from ..harness import Call, Case, Contest

LAYOUTS = (32, 96, 7), (32, 336, 321)


def one_window() -> Contest:
    """The bounds are lifted, because scikit-learn has none."""
    window = torch.randn(36, 1).exp()
    array, peer = window.numpy(), PowerTransformer()
    ours = partial(fit_windows, window, 0, method="yeo-johnson", bounds=(-torch.inf, torch.inf))
    return Contest(
        lambda: ours().lambda1, {"scikit-learn": lambda: peer.fit(array).lambdas_}, tolerance=1e-3
    )


def there_and_back(*shape: int) -> Contest:
    batches = [torch.randn(shape).exp() for _ in range(9)]
    our_batches, their_batches = itertools.cycle(batches), itertools.cycle(batches)

    def ours() -> Tensor:
        x = next(our_batches)
        scaler = fit_windows(x, 1)
        return scaler.inverse(scaler.transform(x))

    def standardizing() -> Tensor:
        x = next(their_batches)
        mean, std = x.mean(1, keepdim=True), x.std(1, keepdim=True)
        return (x - mean) / std * std + mean

    return Contest(ours, {"standardizing": standardizing})


def new_scalers(x: Tensor) -> Iterator[Scaler]:
    """More scalers than the operator keeps tables for, so that each call meets a new one."""
    return itertools.cycle([fit_windows(x * (1 + i / 1000), 1) for i in range(9)])


def fit_step(x: Tensor) -> Call:
    return lambda: fit_windows(x, 1).lambda1


def transform_step(x: Tensor) -> Call:
    scalers = new_scalers(x)
    return lambda: next(scalers).transform(x)


def inverse_step(x: Tensor) -> Call:
    scalers, y = new_scalers(x), fit_windows(x, 1).transform(x)
    return lambda: next(scalers).inverse(y)


def beside_rows(step: Callable[[Tensor], Call], *shape: int) -> Contest:
    x = torch.randn(shape).exp()
    return Contest(step(x), {}, baselines={"as rows": step(x.mT.reshape(-1, shape[1]))})


def on_two_threads() -> Contest:
    x = torch.randn(2048, 96).exp()

    def fit_on(threads: int) -> Tensor:
        torch.set_num_threads(threads)
        return fit_windows(x, 1).lambda1

    return Contest(partial(fit_on, 2), {"one thread": partial(fit_on, 1)})


def mean() -> Contest:
    scaler, loc = fit_windows(torch.randn(100, 96).exp(), 1), torch.randn(100, 100)
    median = {"inverse": partial(scaler.inverse, loc)}
    return Contest(partial(scaler.inverse_mean, loc, 0.5), {}, baselines=median)


def mean_with_backward() -> Contest:
    layer = BoxCox(1).fit(torch.randn(1000).exp())
    loc, scale = torch.randn(100_000, requires_grad=True), torch.rand(100_000, requires_grad=True)
    leaves = loc, scale, layer.lambda1
    layer.inverse_mean(loc[:9], 1.0)  # The first call imports a part of torch.
    return Contest(lambda: torch.autograd.grad(layer.inverse_mean(loc, scale).sum(), leaves), {})


CASES = [
    Case("fit_windows", "one of 36", one_window, {"scikit-learn": 150}),
    Case(
        "fit_windows", "[32, 96] and back", partial(there_and_back, 32, 96), {"standardizing": 0.25}
    ),
    *(
        Case(
            "fit_windows",
            f"{list(s)} and back",
            partial(there_and_back, *s),
            {"standardizing": 0.33},
        )
        for s in LAYOUTS
    ),
    *(
        Case(
            "fit_windows",
            f"{list(s)}, {f.__name__}",
            partial(beside_rows, f, *s),
            {"as rows": 0.67},
        )
        for s in LAYOUTS
        for f in (fit_step, transform_step, inverse_step)
    ),
    Case("fit_windows", "2048 of 96", on_two_threads, {"one thread": 1.7}, threads=2),
    Case("inverse_mean", "of 10,000", mean, {"inverse": 0.00167}),
    Case("inverse_mean", "of 100,000 with backward", mean_with_backward, reports_memory=True),
]
