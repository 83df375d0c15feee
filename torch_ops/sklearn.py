"""A replacement for scikit-learn's `PowerTransformer`. It needs the `sklearn` extra."""

import warnings
from typing import Literal, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import FLOAT_DTYPES, check_array, check_is_fitted, validate_data

from ._legacy.states import migrated_arrays
from ._power.data import Source, has_moved, labels_of, table_to_tensor
from ._power.fit.driver import fit, refuse_out_of_range
from ._power.fit.request import Bounds, Limit, Request, Results
from ._power.fit.table import Table
from ._power.layer.scaler import Scaler
from ._power.layer.state import ENTRIES, Kind, Tails

__all__ = ["PowerTransformer"]

Floats: TypeAlias = NDArray[np.floating]

_CHECKS = {"dtype": FLOAT_DTYPES, "ensure_all_finite": "allow-nan"}
# A constant column has no range to place its knots by. They stand this far from its offset.
_REACH_OF_A_CONSTANT = 1000.0


class PowerTransformer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Brings each feature near to a normal distribution, as scikit-learn's class of this name does.

    Within the fitted range it gives the same numbers. Its lambda differs only for a column that
    `inverse_transform` could not recover within 2% at scikit-learn's.

    Args:
        method: `"yeo-johnson"`, or `"box-cox"` for strictly positive data.
        standardize: Whether the output has mean 0 and standard deviation 1.
        copy: If false, the methods write their result into `X` where they can.
        tails: Whether a standardized curve turns logarithmic beyond the fitted data, as in
            `torch_ops.nn`. Both directions then give moderate results for any finite value. If
            false, the lambdas, the curve and the errors are those of scikit-learn.

    Attributes:
        lambdas_: The fitted lambdas, of shape `[features]`.

    Example:
        >>> import numpy as np
        >>> from torch_ops.sklearn import PowerTransformer
        >>> X = np.array([[1.0, 2], [3, 2], [4, 5]])
        >>> PowerTransformer().fit(X).lambdas_.round(2).tolist()
        [1.39, -3.1]
    """

    _labels: list[str] | None = None  # of the fitted frame's columns

    _state: dict[str, Floats]  # a layer's entries, but for lambda1

    def __init__(
        self,
        method: Literal["yeo-johnson", "box-cox"] = "yeo-johnson",
        *,
        standardize: bool = True,
        copy: bool = True,
        tails: bool = True,
    ) -> None:
        self.method, self.standardize, self.copy, self.tails = method, standardize, copy, tails

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        if "_state" in state and "anchor" not in self._state:  # It is of version 2 or 3.
            self._state = migrated_arrays(self._arrays(), Kind.of_method(self.method))
            del self._state["lambda1"]

    def fit(self, X: ArrayLike, y: object = None) -> "PowerTransformer":
        """Find each feature's lambda, and the mean and spread of its output.

        Args:
            X: The data, of shape `[samples, features]`. NaNs are skipped.
            y: Ignored.

        Returns:
            The transformer itself.

        Raises:
            ValueError: If a parameter is invalid, if a column is all NaN or holds an infinity, or
                if Box-Cox is given a column that is constant or not positive.

        Example:
            >>> from torch_ops.sklearn import PowerTransformer
            >>> PowerTransformer("box-cox").fit([[1.0], [2], [4]]).lambdas_.shape
            (1,)
        """
        kind = Kind.of_method(self.method)
        for name in ("standardize", "copy", "tails"):
            if not isinstance(getattr(self, name), (bool, np.bool_)):
                raise ValueError(
                    f"The {name!r} parameter must be a bool, got {getattr(self, name)!r}"
                )
        data = validate_data(self, X, **_CHECKS)
        self._check_positive(data)
        request = Request(
            kind=kind,
            limit=Limit.KEEP_VALUES if self.tails else Limit.NONE,
            standardize=bool(self.standardize),
            dtype=torch.float64,
            output_dtype=lambda _: torch.float64,
            bounds=Bounds.parse(None),
            scipy_bounds_dtype=getattr(torch, data.dtype.name),
            tails=Tails.LOGARITHMIC if self.tails else Tails.NONE,
        )
        entries, _ = fit(Source(data), request, self._entries)
        self._state = dict(zip(ENTRIES, entries.numpy(), strict=True))
        self.lambdas_ = self._state.pop("lambda1")
        self._labels = labels_of(X)
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """Apply the fitted transform.

        Args:
            X: The data, of shape `[samples, features]`. NaNs stay.

        Returns:
            An array of the same shape, in float32 if `X` is and otherwise in float64.

        Raises:
            NotFittedError: If `fit` has not been called.
            ValueError: If `X` has other features, or if Box-Cox without tails is given a value that
                is not positive.

        Example:
            >>> from torch_ops.sklearn import PowerTransformer
            >>> X = [[1.0], [2], [4]]
            >>> PowerTransformer("box-cox").fit(X).transform([[1.0], [4]]).round(2).tolist()
            [[-1.22], [1.22]]
        """
        check_is_fitted(self)
        data = validate_data(self, X, reset=False, **_CHECKS)
        self._check_labels(X)
        if not self._has_tails():
            self._check_positive(data)
        return self._deliver(self._scaler().transform(table_to_tensor(data, None)).numpy(), data)

    def inverse_transform(self, X: ArrayLike) -> Floats:
        """Turn transformed values back into raw ones.

        Args:
            X: Transformed values, of shape `[samples, features]`.

        Returns:
            An array of the same shape, in float32 if `X` is and otherwise in float64. Without
            tails, a value past the end of the transform's range gives NaN and a warning.

        Raises:
            NotFittedError: If `fit` has not been called.
            ValueError: If `X` has another number of features.

        Example:
            >>> from torch_ops.sklearn import PowerTransformer
            >>> transformer = PowerTransformer("box-cox").fit([[1.0], [2], [4]])
            >>> transformer.inverse_transform([[0.0]]).round(2).tolist()
            [[2.0]]
        """
        check_is_fitted(self)
        data = check_array(X, **_CHECKS)
        if data.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {data.shape[1]} features, but PowerTransformer is expecting "
                f"{self.n_features_in_} features as input."
            )
        self._check_labels(X)
        result = self._scaler().inverse(table_to_tensor(data, None)).numpy()
        if not self._has_tails():
            self._mark_values_past_the_end(result)
        return self._deliver(result, data)

    def _entries(self, table: Table, results: Results) -> torch.Tensor:
        scaler, varies = results.scaler, ~results.is_constant
        if self.method == "box-cox":
            table.refuse(~varies, "is constant, and Box-Cox data must not be constant")
        refuse_out_of_range(table, results)
        # scikit-learn only centers a constant column.
        scaler = scaler._replace(
            lambda1=scaler.lambda1.where(varies, 1),
            std=scaler.std.where(varies, 1 / scaler.scale),
            low_knot=scaler.low_knot.where(varies, -_REACH_OF_A_CONSTANT),
            high_knot=scaler.high_knot.where(varies, _REACH_OF_A_CONSTANT),
        )
        if not self._has_tails():  # Then the curve is scikit-learn's, in which t may fall to 0.
            scaler = scaler._replace(floor=-scaler.lambda2)
        return torch.stack(scaler._tensors())

    def _arrays(self) -> dict[str, Floats]:
        return self._state | {"lambda1": np.asarray(self.lambdas_, np.float64)}

    def _scaler(self) -> Scaler:
        arrays = self._arrays()
        return Scaler._of(
            [torch.tensor(arrays[name], device="cpu") for name in ENTRIES],
            Kind.of_method(self.method),
            standardize=bool(self.standardize),
            tails=int(Tails.LOGARITHMIC if self._has_tails() else Tails.NONE),
        )

    def _has_tails(self) -> bool:
        return bool(self.tails and self.standardize)

    def _check_labels(self, X: ArrayLike) -> None:
        """Refuse a moved column. scikit-learn notices only in `transform`, and only strings."""
        labels, fitted = labels_of(X), self._labels
        if has_moved(labels, fitted):
            raise ValueError(
                f"X has the columns {labels!r:.200}, but the fit had {fitted!r:.200}; pass "
                "those in that order, or pass X.to_numpy()"
            )

    def _check_positive(self, data: Floats) -> None:
        if self.method == "box-cox" and (data <= 0).any():
            raise ValueError(
                "The Box-Cox transformation can only be applied to strictly positive data"
            )

    def _mark_values_past_the_end(self, result: Floats) -> None:
        at_the_end = np.isinf(result) | ((result <= 0) & (self.method == "box-cox"))
        past_the_end = at_the_end & (self.lambdas_ != 0)
        if past_the_end.any():
            result[past_the_end] = np.nan
            warnings.warn(
                f"Some values in column {past_the_end.any(0).argmax()} lie past the end of the "
                "transform's range, so their inverses are NaN; tails=True keeps them finite",
                stacklevel=3,
            )

    def _deliver(self, result: Floats, data: Floats) -> Floats:
        result = result.astype(data.dtype, copy=False)
        if self.copy or not data.flags.writeable:
            return result
        data[...] = result
        return data
