"""The likelihood of lambda for each column, with its interval, a table and a plot."""

from .profile import LambdaProfile, profile_lambda

__all__ = ["LambdaProfile", "profile_lambda"]
