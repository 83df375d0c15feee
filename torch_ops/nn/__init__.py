"""Layers that bring each feature near to a normal distribution."""

from ._layers import BoxCox, YeoJohnson
from ._lining_up import apply_scaler

__all__ = ["BoxCox", "YeoJohnson", "apply_scaler"]

# A pickle names a class or function by its module, and only this one is promised to stay.
BoxCox.__module__ = YeoJohnson.__module__ = apply_scaler.__module__ = __name__
