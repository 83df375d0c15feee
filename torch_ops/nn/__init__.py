"""Layers that bring each feature near to a normal distribution."""

from ._layers import BoxCox, YeoJohnson

__all__ = ["BoxCox", "YeoJohnson"]

# A pickle names a class by its module, and only this one is promised to stay.
BoxCox.__module__ = YeoJohnson.__module__ = __name__
