"""The fit of a wide frame, beside that of the same values in a NumPy array."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
import polars as pl
import pyarrow as pa
import torch

from torch_ops import fit_yeo_johnson

from ..harness import Case, Contest

LIBRARIES = {"pandas": pd.DataFrame, "Polars": pl.DataFrame, "PyArrow": pa.table}


def wide_frame(library: Callable[[dict[str, Any]], Any]) -> Contest:
    array = torch.randn(2000, 3000, dtype=torch.float64).exp().numpy()
    frame = library({f"x{position}": column.copy() for position, column in enumerate(array.T)})
    return Contest(partial(fit_yeo_johnson, frame), {"its array": partial(fit_yeo_johnson, array)})


CASES = [
    Case("fit_yeo_johnson", f"{name} [2000, 3000]", partial(wide_frame, make), {"its array": 0.5})
    for name, make in LIBRARIES.items()
]
