"""Write a pickle of every other thing that a user can hold, and a program that forecasts.

Run it with the folder of tools/store_release.py, once for a release that changes a stored format.
"""

import sys
from pathlib import Path

import torch
from torch import Tensor
from torch.distributions import Normal, TransformedDistribution, biject_to

import torch_ops
from torch_ops.distributions import BoxCoxTransform, YeoJohnsonTransform
from torch_ops.nn import BoxCox, YeoJohnson

METHODS = ("box-cox", "yeo-johnson")


class Forecaster(torch.nn.Module):
    """Every method of a scaler, and of two layers whose lambdas have trained."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(kind(5).fit(table) for kind in (BoxCox, YeoJohnson))
        for layer in self.layers:
            layer.lambda1.data += torch.tensor([0.4, -0.3, 1.0, 0.2, -1.0])

    def forward(self, history: Tensor, x: Tensor, y: Tensor) -> list[Tensor]:
        results = []
        for method in METHODS:
            scaler = torch_ops.fit_windows(history, 0, method=method)
            results += [scaler.transform(x), scaler.inverse(y)]
        for layer in self.layers:
            results += [layer(x), layer.inverse(y), layer(x[:, :2], [3, 1])]
        return results


class Probabilistic(Forecaster):
    """The same with a mean and a density, which torch.fx cannot trace."""

    def forward(self, history: Tensor, x: Tensor, y: Tensor) -> list[Tensor]:
        slopes = [layer.as_transform().log_abs_det_jacobian(history, y) for layer in self.layers]
        mean = self.layers[0].inverse_mean(y[5:7], 0.5)
        return [*super().forward(history, x, y), *slopes, mean]


class Functions(torch.nn.Module):
    """The functions that torch.fx records by name."""

    def forward(self, x: Tensor, k: Tensor) -> list[Tensor]:
        average = x.clone()
        torch_ops.lerp_(average, k, 0.5)
        torch_ops.foreach_lerp_([average], [x], 0.5)
        return [
            average,
            torch_ops.box_cox(x, k),
            torch_ops.inv_box_cox(x, k),
            torch_ops.batch_box_cox(x, k, k),
            torch_ops.yeo_johnson(x, k),
            torch_ops.inv_yeo_johnson(x, k),
            torch_ops.lerp(x, k, 0.25),
            torch_ops.select(x > 1, x, 0.0),
            torch_ops.broadcast_to(k, torch_ops.broadcast_args(x.shape, k.shape)),
            torch_ops.fit_box_cox(x),
            torch_ops.fit_yeo_johnson(x),
        ]


def main(folder: Path) -> None:
    torch.manual_seed(0)
    z = torch.randn(60)
    columns = [z.exp(), 20 * z.roll(1), 30 + 3 * z.roll(2), -z.roll(3).exp(), (z + 4) ** 2]
    table = torch.stack(columns, 1)
    sizes = torch.logspace(-3, 30, 12)[:, None].expand(-1, 5)
    x = torch.cat([table[:9], table[:3] * -3, table[:3] * 4, sizes, -sizes])
    y = torch.linspace(-9, 9, 13)[:, None].repeat(1, 5)
    positive, k = table.abs() + 0.5, torch.tensor([0.0, 0.1, 0.5, 1.0, 1.5])

    scalers = {method: torch_ops.fit_windows(table, 0, method=method) for method in METHODS}
    box_cox = BoxCoxTransform(k, 1.0)
    transforms = {
        "BoxCoxTransform": box_cox,
        "YeoJohnsonTransform": YeoJohnsonTransform(k).with_cache(),
        "onto a range": biject_to(box_cox.domain).inv,
        "of a scaler": scalers["box-cox"].as_transform(),
        "of a layer": YeoJohnson(5).fit(table).as_transform([4, 3, 2, 1, 0]),
    }
    distributions = {
        name: TransformedDistribution(Normal(torch.zeros(5), 1.0), transform.inv)
        for name, transform in transforms.items()
        if name != "onto a range"
    }
    profiles = {
        "box-cox": torch_ops.profile_lambda(positive),
        "yeo-johnson": torch_ops.profile_lambda(table, method="yeo-johnson"),
        "regression": torch_ops.profile_lambda(positive[:, 0], design=table[:, 1:3]),
    }
    graphs = {
        "layers": (torch.fx.symbolic_trace(Forecaster(table)), (table, x, y)),
        "functions": (torch.fx.symbolic_trace(Functions()), (positive, k)),
    }

    model = Probabilistic(table)
    program = torch.export.export(model, (table, x, y))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds local paths
    torch.export.save(program, folder / "forecaster.pt2")

    with torch.no_grad():
        outputs = {
            "scalers": {name: (s.transform(x), s.inverse(y)) for name, s in scalers.items()},
            "transforms": {name: transform(positive) for name, transform in transforms.items()},
            "distributions": {name: d.log_prob(positive) for name, d in distributions.items()},
            "profiles": {name: (str(p), p.log_likelihood(k)) for name, p in profiles.items()},
            "graphs": {name: graph(*inputs) for name, (graph, inputs) in graphs.items()},
            "program": model(table, x, y),
        }
    pickles = {
        "scalers": scalers,
        "transforms": transforms,
        "distributions": distributions,
        "profiles": profiles,
        "graphs": graphs,
        "functions": {name: getattr(torch_ops, name) for name in ("fit_windows", "profile_lambda")},
        "inputs": {"table": table, "positive": positive, "x": x, "y": y, "k": k},
        "outputs": outputs,
    }
    torch.save(pickles, folder / "pickles.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
