"""Models for the tests that compile or export."""

import torch

import torch_ops

NEAR_ZERO = [0.0, 1e-8, 1e-4, -0.5, 2.0]


class EveryOperator(torch.nn.Module):
    """Operators and layers in one graph. A new operator needs only a spec, and no call here."""

    def __init__(self):
        super().__init__()
        self.lambda1 = torch.nn.Parameter(torch.tensor(NEAR_ZERO))
        self.shift = torch.nn.Parameter(torch.full((5,), 0.5))
        self.weight = torch.nn.Parameter(torch.linspace(0, 1, 5))
        self.layer = torch_ops.nn.BoxCox(5).fit(torch.randn(200, 5).exp())
        self.signed = torch_ops.nn.YeoJohnson(5, nan=0).fit(torch.randn(200, 5).exp() - 2)

    def forward(self, x):
        y = torch_ops.box_cox(x, self.lambda1, self.shift)
        row = torch_ops.broadcast_to(self.shift, x.shape)
        return (
            y,
            torch_ops.batch_box_cox(x, self.lambda1, self.shift),
            torch_ops.inv_box_cox(x * 0.01, self.lambda1),
            torch_ops.lerp(x, row, self.weight),
            torch_ops.lerp(x, row, 0.25),
            torch_ops.select(x[:, 0] > 2, x, y),
            torch_ops.yeo_johnson(x - 2, self.lambda1),
            torch_ops.inv_yeo_johnson(x.cos() * 0.4, self.lambda1),
            self.layer(x - 1.5),
            self.signed.inverse(self.signed(x) / 2),
        )


class ShapeFromData(torch.nn.Module):
    def forward(self, x, a, b):
        return torch_ops.broadcast_to(x, torch_ops.broadcast_args(a, b)) * 2


def rows(count):
    return torch.randn(count, 5).exp() + 1
