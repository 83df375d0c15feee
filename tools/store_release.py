"""Write what this release stores, with its outputs, into a folder under tests/stored.

Run it once for a release that changes a stored format. The tests open every such folder.
"""

import sys
from pathlib import Path

import torch
from torch import Tensor

import torch_ops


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
            ops.broadcast_args(k.shape, [3, 1]),
            windows.transform(x * 2),
        ]
        for layer in self.layers.values():
            results += [layer(x), layer.inverse(x.tanh())]
        return results


def main(folder: Path) -> None:
    torch.manual_seed(0)
    z = torch.randn(200)
    columns = [z.exp(), 20 * z.roll(1), 2000 - z.roll(2).exp(), (z > 1).float(), z * 0 + 7]
    table = torch.stack(columns, 1)
    layers = {
        "fitted": torch_ops.nn.BoxCox(5).fit(table),
        "plain": torch_ops.nn.BoxCox(5, learnable=False, standardize=False).fit(
            table, bounds=(-2, 2)
        ),
        "signed": torch_ops.nn.YeoJohnson(5).fit(table),
    }
    # Rows of the table, and rows far outside it.
    x = torch.cat([table[:20], table[:3] * 0, table[:3] * -3, table[:3] * 1.01])
    y = torch.linspace(-4, 4, 9)[:, None].expand(-1, 5)
    model = Model(layers)
    program = torch.export.export(model, (x,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds local paths

    folder.mkdir(parents=True, exist_ok=True)
    torch.export.save(program, folder / "program.pt2")
    torch.save(layers, folder / "layers.pt")
    torch.save({name: layer.state_dict() for name, layer in layers.items()}, folder / "states.pt")
    with torch.no_grad():
        outputs = {name: (layer(x), layer.inverse(y)) for name, layer in layers.items()}
        torch.save({"x": x, "y": y, "program": model(x), **outputs}, folder / "outputs.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
