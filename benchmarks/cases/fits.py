from functools import partial

import torch
from sklearn.preprocessing import PowerTransformer

import torch_ops

from ..harness import Case, Contest


def fit(method: str) -> Contest:
    normal, name = 0.2 * torch.randn(100_000, 32, dtype=torch.float64), method.replace("-", "_")
    table = getattr(torch_ops, f"inv_{name}")(normal, torch.linspace(-0.8, 0.8, 32)).numpy()
    peer = {"scikit-learn": lambda: PowerTransformer(method).fit(table).lambdas_}
    return Contest(partial(getattr(torch_ops, f"fit_{name}"), table), peer)


def wide() -> Contest:
    table = torch.randn(50, 1_000_000).exp_()
    tall = {"[500000, 100]": partial(torch_ops.fit_box_cox, table.view(-1, 100))}
    return Contest(partial(torch_ops.fit_box_cox, table), {}, baselines=tall)


CASES = [
    Case("fit_box_cox", "[100000, 32]", partial(fit, "box-cox"), {"scikit-learn": 120}),
    Case("fit_box_cox", "[50, 1000000]", wide, {"[500000, 100]": 0.4}, reports_memory=True),
    Case("fit_yeo_johnson", "[100000, 32]", partial(fit, "yeo-johnson"), {"scikit-learn": 40}),
]
