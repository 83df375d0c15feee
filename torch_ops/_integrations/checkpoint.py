"""Lets torch.distributed.checkpoint load a layer's state of an earlier version.

Its planner refuses a checkpoint that lacks any name of the target's `state_dict`, and a module has
no way to say that a name is new. The layer itself migrates what has been loaded.
"""

from collections.abc import Callable
from typing import Any

import wrapt
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner

from .._layer.stored import STORED, VERSIONS


def _without_new_entries(plan: Callable[[], Any], planner: DefaultLoadPlanner, *_: object) -> Any:
    assert planner.metadata is not None
    stored, wanted = planner.metadata.state_dict_metadata, planner.state_dict
    markers = [key for key in wanted if str(key).endswith("offset_rest") and key not in stored]
    new: set[str] = set()
    for prefix in (key.removesuffix("offset_rest") for key in markers):
        present = {name for name in STORED if prefix + name in stored}
        if present in map(set, VERSIONS.values()):
            new |= {prefix + name for name in STORED if name not in present}
    if new:
        planner.state_dict = {key: value for key, value in wanted.items() if key not in new}
    result = plan()
    for key in new:
        wanted[key].zero_()  # No value of the layer's previous fit may pass for a stored one.
    return result


def register() -> None:
    wrapt.wrap_function_wrapper(DefaultLoadPlanner, "create_local_plan", _without_new_entries)
