"""The fits, beside scikit-learn's doing the same work."""

from functools import partial

import torch
from sklearn.preprocessing import PowerTransformer

import torch_ops

from ..harness import Case, Contest


def lambdas(method: str) -> Contest:
    table = torch.randn(100_000, 32, dtype=torch.float64).exp().numpy()  # log-normal
    ours = torch_ops.fit_box_cox if method == "box-cox" else torch_ops.fit_yeo_johnson
    peer = PowerTransformer(method, standardize=False)
    return Contest(partial(ours, table), {"scikit-learn": lambda: peer.fit(table).lambdas_})


def wide() -> Contest:
    table = torch.randn(50, 1_000_000).exp_()
    tall = {"[500000, 100]": partial(torch_ops.fit_box_cox, table.view(-1, 100))}
    return Contest(partial(torch_ops.fit_box_cox, table), {}, baselines=tall)


CASES = [
    Case("fit_box_cox", "[100000, 32]", partial(lambdas, "box-cox"), {"scikit-learn": 70}),
    Case("fit_box_cox", "[50, 1000000]", wide, reports_memory=True),
    Case("fit_yeo_johnson", "[100000, 32]", partial(lambdas, "yeo-johnson"), {"scikit-learn": 25}),
]
