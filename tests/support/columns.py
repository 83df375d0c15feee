"""Columns as real tables have them."""

import math

import torch


def awkward_table(rows=5000):
    z = torch.randn(rows)
    columns = [
        z > 3,
        z > -3,
        1 + (z > 3),
        2 - (z > 3).float(),
        torch.poisson(torch.full((rows,), 0.05)),
        (3 * z).exp().round() * (torch.rand(rows) < 0.2),
        torch.zeros(rows),
        torch.full((rows,), -7.5),
        torch.full((rows,), 3e9),
        z * 100,
        -z.exp(),
        4e7 + 1e3 * z,
        3e-12 * z.exp(),
        (5 * z).exp(),
        (2021 - z.exp()).round(),
        z.exp().where(torch.rand(rows) < 0.5, math.nan),
    ]
    return torch.stack([column.float() for column in columns], 1)
