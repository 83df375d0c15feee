"""The likelihood of lambda for each column, with its interval, a table and a plot."""

from .profile import LambdaProfile, profile_lambda

__all__ = ["LambdaProfile", "profile_lambda"]

# A pickle names a class or function by its module, and only the package is promised to stay.
LambdaProfile.__module__ = profile_lambda.__module__ = "torch_ops"
