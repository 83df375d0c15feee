"""Write all that this release can store, with its outputs, into a folder under tests/stored.

Run it once for a release that changes a stored format. The tests open every such folder.
"""

import copy
import sys
from pathlib import Path

import torch
from torch import Tensor
from torch.distributions import Normal, TransformedDistribution, biject_to
from torch.optim.swa_utils import AveragedModel

import torch_ops
from torch_ops.distributions import BoxCoxTransform, YeoJohnsonTransform
from torch_ops.nn import BoxCox, YeoJohnson
from torch_ops.sklearn import PowerTransformer

METHODS = ("box-cox", "yeo-johnson")


def store_program(
    path: Path, model: torch.nn.Module, inputs: tuple[object, ...], shapes: object = None
) -> None:
    program = torch.export.export(model, inputs, dynamic_shapes=shapes)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds local paths
    program.example_inputs = None  # torch would refuse to load a Scaler among them
    torch.export.save(program, path)


class Model(torch.nn.Module):
    """Every operator that an exported program can hold."""

    def __init__(self, layers: dict[str, torch.nn.Module]) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleDict(layers)
        self.lambda1 = torch.nn.Parameter(torch.tensor([0.0, 0.5, -0.5, 1e-6, 2.0]))

    def forward(self, x: Tensor) -> list[Tensor]:
        k = self.lambda1
        shape = torch_ops.broadcast_args(torch.tensor([2, 1]), torch.tensor([5]))
        row = torch_ops.broadcast_to(k, x.shape)
        states = [x.clone() for _ in range(4)]
        torch_ops.foreach_lerp_(states[:1], [row.detach()], 0.25)
        torch_ops.foreach_lerp_(states[3:], [row.detach()], [k.detach()])
        # Results that bfloat16 holds exactly, so that the random bits do not matter.
        short = torch_ops.lerp_(x.sign().bfloat16(), x * 0, 0.5, stochastic=True)
        results = [
            states[0],
            states[3],
            short,
            torch_ops.yeo_johnson(x, k),
            torch_ops.inv_yeo_johnson(x.tanh() / 4, k),
            torch_ops.lerp_(states[1], row, 0.25),
            torch_ops.lerp_(states[2], row, k),
            torch_ops.box_cox(x, k, 1.0),
            torch_ops.box_cox(x.abs() + 1, k, eps=None),
            torch_ops.batch_box_cox(x, k, k),
            torch_ops.inv_box_cox(x.tanh() / 4, k),
            torch_ops.lerp(x, row, k),
            torch_ops.lerp(x, row, 0.25),
            torch_ops.select(x[:, 0] > 1, x, 0.0),
            torch_ops.broadcast_to(k, shape),
        ]
        ops, windows = torch.ops.myops, torch_ops.fit_windows(x, 0)
        results += [
            ops.box_cox(x, 0.5, 1),
            ops.yeo_johnson(x, 0.5),
            ops.select(x > 1, x, 0.0),
            ops.where(k > 0, x, 0.0),
            ops.broadcast_args(k.shape, [3, 1]),
            windows.transform(x * 2),
        ]
        for layer in self.layers.values():
            results += [layer(x), layer.inverse(x.tanh())]
        return results


def store_layers(folder: Path) -> None:
    z = torch.randn(200)
    columns = [z.exp(), 20 * z.roll(1), 2000 - z.roll(2).exp(), (z > 1).float(), z * 0 + 7]
    table = torch.stack(columns, 1)
    layers = {
        "fitted": BoxCox(5).fit(table),
        "plain": BoxCox(5, learnable=False, standardize=False).fit(table, bounds=(-2, 2)),
        "signed": YeoJohnson(5).fit(table),
    }
    # Rows of the table, and rows far outside it.
    x = torch.cat([table[:20], table[:3] * 0, table[:3] * -3, table[:3] * 1.01])
    y = torch.linspace(-4, 4, 9)[:, None].expand(-1, 5)
    model = Model(layers)
    store_program(folder / "program.pt2", model, (x,), [{0: torch.export.Dim.DYNAMIC}])
    torch.save(layers, folder / "layers.pt")
    torch.save({name: layer.state_dict() for name, layer in layers.items()}, folder / "states.pt")
    with torch.no_grad():
        outputs = {name: (layer(x), layer.inverse(y)) for name, layer in layers.items()}
        torch.save({"x": x, "y": y, "program": model(x), **outputs}, folder / "outputs.pt")


def trained_layers(table: Tensor) -> dict[str, torch.nn.Module]:
    """Layers whose lambdas have moved from the fit, and layers that were cast to 16 bits."""
    layers: dict[str, torch.nn.Module] = {}
    for kind in (BoxCox, YeoJohnson):
        for step in (-1.5, -0.2, 0.3, 2.0):
            layer = kind(table.shape[1]).fit(table)
            layer.lambda1.data += step
            layers[f"{kind.__name__} trained by {step}"] = layer
        for dtype in (torch.float16, torch.bfloat16):
            layers[f"{kind.__name__} in {dtype}"] = kind(table.shape[1]).fit(table).to(dtype)
    return layers


def store_objects(folder: Path) -> None:
    z = torch.randn(300)
    columns = [z.exp(), 20 * z.roll(1), 30 + 3 * z.roll(2), -z.roll(3).exp(), (z > 1).float()]
    table = torch.stack(columns, 1)
    sizes = torch.logspace(-3, 30, 12)[:, None].expand(-1, 5)
    x = torch.cat([table[:20], table[:3] * 0, table[:5] * -3, table[:5] * 4, sizes, -sizes])
    y = torch.linspace(-6, 6, 13)[:, None].expand(-1, 5)
    layers = trained_layers(table)

    positive = table.abs().double().numpy() + 0.5
    transformers = {
        f"{method}, tails={tails}": PowerTransformer(method, tails=tails).fit(positive)
        for method in ("box-cox", "yeo-johnson")
        for tails in (False, True)
    }

    model = torch.nn.Sequential(YeoJohnson(5).fit(table), torch.nn.Linear(5, 2))
    update = torch_ops.swa_utils.get_ema_multi_avg_fn(0.9)
    average = AveragedModel(model, multi_avg_fn=update, use_buffers=True)
    average.update_parameters(model)
    model[1].weight.data += 1
    updated = copy.deepcopy(average)
    updated.update_parameters(model)

    transform = BoxCox(5).fit(table).as_transform()
    distribution = TransformedDistribution(Normal(torch.zeros(5), 1.0), transform.inv)

    with torch.no_grad():
        outputs = {name: (layer(x), layer.inverse(y)) for name, layer in layers.items()}
        for name, transformer in transformers.items():
            outputs[name] = torch.from_numpy(transformer.transform(positive[:20] * 1.5))
        outputs |= {"average": average(x), "updated average": updated(x)}
        outputs["distribution"] = distribution.log_prob(table[:20])
    objects = {
        "layers": layers,
        "states": {name: layer.state_dict() for name, layer in layers.items()},
        "transformers": transformers,
        "average": average,
        "model": model,
        "distribution": distribution,
        "inputs": {"x": x, "y": y, "rows": table[:20], "positive": positive[:20] * 1.5},
        "outputs": outputs,
    }
    torch.save(objects, folder / "objects.pt")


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


def store_pickles(folder: Path) -> None:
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
    store_program(folder / "forecaster.pt2", model, (table, x, y))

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
        "packet": torch.ops.myops.box_cox,
        "inputs": {"table": table, "positive": positive, "x": x, "y": y, "k": k},
        "outputs": outputs,
    }
    torch.save(pickles, folder / "pickles.pt")


class Windows(torch.nn.Module):
    """Every method of scalers that are fitted here and of one that is passed in."""

    def forward(
        self, given: torch_ops.Scaler, history: Tensor, x: Tensor, y: Tensor
    ) -> tuple[torch_ops.Scaler, list[Tensor]]:
        scalers = [torch_ops.fit_windows(history, 0, method=m, bounds=(-30, 30)) for m in METHODS]
        results = [scalers[0].inverse_mean(y, 2.0)]
        for scaler in (given, *scalers):
            slope = scaler.as_transform().log_abs_det_jacobian(x, x)
            results += [scaler.lambda1 + 0, scaler.transform(x), scaler.inverse(y), slope]
        return scalers[1], results


def store_windows(folder: Path) -> None:
    """A trend, a window whose lambda is limited and a constant one, far into both tails."""
    limited = torch.cat([torch.ones(1), 230 + 5 * torch.randn(599)])
    history = torch.stack([torch.linspace(100, 200, 600), limited, torch.full([600], 7.0)], 1)
    sizes = torch.logspace(0, 30, 16)[:, None].expand(-1, 3)
    x, y = (
        torch.cat([history[::60], sizes, -sizes]),
        torch.linspace(-40, 40, 17)[:, None].repeat(1, 3),
    )
    inputs = torch_ops.fit_windows(history, 0), history, x, y
    store_program(folder / "windows.pt2", Windows(), inputs)
    returned, results = Windows()(*inputs)
    outputs = [returned.transform(x), returned.inverse(y), *results]
    torch.save({"inputs": inputs, "outputs": outputs}, folder / "windows.pt")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for store in (store_layers, store_objects, store_pickles, store_windows):
        torch.manual_seed(0)
        store(folder)
