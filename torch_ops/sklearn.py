"""A replacement for scikit-learn's `PowerTransformer`. It needs the `sklearn` extra."""

import math
import warnings
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import FLOAT_DTYPES, check_array, check_is_fitted, validate_data
from torch import Tensor

from ._fit.likelihood import search
from ._fit.scaling import scipys_limits, state_for
from ._fit.table import Table
from ._ops import power_layer

__all__ = ["PowerTransformer"]

_CHECKS = {"dtype": FLOAT_DTYPES, "ensure_all_finite": "allow-nan"}


def _scipys_box_cox_limits(table: Table) -> tuple[Tensor, Tensor]:
    """SciPy keeps the transform of either end below a ten-thousandth of the greatest float."""
    logs = torch.stack([table.low.log().clamp(max=-0.0), table.high.log().clamp(min=0.0)]).abs()
    exponent = math.log(torch.finfo(table.dtype).max / 10_000)
    size = exponent / logs
    for _ in range(8):  # solves e^(size * logs) / size = e^exponent
        size = (exponent + size.log()) / logs
    return -size[0], size[1]


class PowerTransformer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """As `sklearn.preprocessing.PowerTransformer`, on this package's kernels.

    With `tails=True` the standardized curve has the tails of the layers in `torch_ops.nn`. Box-Cox
    then takes any finite value after the fit, and `inverse_transform` is always finite.
    """

    def __init__(
        self,
        method: str = "yeo-johnson",
        *,
        standardize: bool = True,
        copy: bool = True,
        tails: bool = False,
    ) -> None:
        self.method, self.standardize, self.copy, self.tails = method, standardize, copy, tails

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> "PowerTransformer":
        """Find each feature's lambda, and the scale of its output. `y` is ignored."""
        if self.method not in ("yeo-johnson", "box-cox"):
            raise ValueError(
                f"The 'method' parameter must be 'yeo-johnson' or 'box-cox', got {self.method!r}"
            )
        for name in ("standardize", "copy", "tails"):
            if not isinstance(getattr(self, name), (bool, np.bool_)):
                raise ValueError(
                    f"The {name!r} parameter must be a bool, got {getattr(self, name)!r}"
                )
        X = validate_data(self, X, **_CHECKS)
        self._check_positive(X)
        table, wide = Table(X), torch.float64
        constant = table.is_constant(wide)
        if self.method == "box-cox":
            table.refuse(constant, "is constant, and Box-Cox data must not be constant")
            shift, limits = torch.zeros_like(table.low), _scipys_box_cox_limits(table)
        else:
            shift, limits = None, scipys_limits(table, table.dtype)
        lambda1, logs = search(table, shift, limits, constant)
        lambda1 = lambda1.where(~constant, 1)
        state = state_for(
            table, lambda1, shift, logs, standardize=self.standardize, tails=self.tails, dtype=wide
        )
        if not self._has_tails():
            state["floor"] = -state["lambda2"].abs()  # none
            state["std"] = state["std"].where(~constant, 1 / state["scale"])  # the identity's slope
        self.lambdas_ = state.pop("lambda1").numpy()
        self._state = {name: tensor.numpy() for name, tensor in state.items()}
        return self

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **_CHECKS)
        if not self._has_tails():
            self._check_positive(X)
        return self._deliver(self._apply(X, inverse=False), X)

    def inverse_transform(self, X: Any) -> Any:
        check_is_fitted(self)
        X = check_array(X, **_CHECKS)
        if X.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {X.shape[1]} features, but PowerTransformer is expecting "
                f"{self.n_features_in_} features as input."
            )
        result = self._apply(X, inverse=True)
        if not self._has_tails():
            past_end = np.isinf(result) | ((result <= 0) & (self.method == "box-cox"))
            if (past_end := past_end & (self.lambdas_ != 0)).any():
                result[past_end] = np.nan
                warnings.warn(
                    f"Some values in column {past_end.any(0).argmax()} lie past the end of the "
                    "transform's range, so their inverses are NaN; tails=True keeps them finite",
                    stacklevel=2,
                )
        return self._deliver(result, X)

    def _has_tails(self) -> bool:
        return bool(self.tails and self.standardize)

    def _check_positive(self, X: Any) -> None:
        if self.method == "box-cox" and (X <= 0).any():
            raise ValueError(
                "The Box-Cox transformation can only be applied to strictly positive data"
            )

    def _apply(self, X: Any, inverse: bool) -> Any:
        state = self._state | {"lambda1": np.asarray(self.lambdas_, np.float64)}
        tensors = [torch.tensor(state[name]) for name in power_layer.State._fields]
        x = torch.from_numpy(X if X.flags.behaved and X.flags.forc else X.copy())
        options = self.method == "yeo-johnson", inverse, self._has_tails(), None
        return power_layer.OP(x, *tensors, *options).numpy()

    def _deliver(self, result: Any, X: Any) -> Any:
        if self.copy or not X.flags.writeable:
            return result
        X[...] = result
        return X
