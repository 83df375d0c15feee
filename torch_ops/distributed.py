"""Importing this module gives the operators DTensor sharding rules."""

from ._integrations import dtensor as _dtensor

__all__: list[str] = []

_dtensor.register()
