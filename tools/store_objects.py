"""Write the stored objects that tools/store_release.py does not cover, with their outputs.

Run it with the same folder, once for a release that changes a stored format.
"""

import copy
import sys
from pathlib import Path

import torch
from torch import Tensor
from torch.distributions import Normal, TransformedDistribution
from torch.optim.swa_utils import AveragedModel

import torch_ops
from torch_ops.nn import BoxCox, YeoJohnson
from torch_ops.sklearn import PowerTransformer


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


def main(folder: Path) -> None:
    torch.manual_seed(0)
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


if __name__ == "__main__":
    main(Path(sys.argv[1]))
