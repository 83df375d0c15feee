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
    stored, wanted = planner.metadata.state_dict_metadata, dict(planner.state_dict)
    ends = [key for key in wanted if str(key).endswith("offset_rest") and key not in stored]
    for prefix in (key.removesuffix("offset_rest") for key in ends):
        present = {name for name in STORED if prefix + name in stored}
        if present in map(set, VERSIONS.values()):
            for name in set(STORED) - present:
                wanted.pop(prefix + name).zero_()
    planner.state_dict = wanted
    return plan()


def register() -> None:
    wrapt.wrap_function_wrapper(DefaultLoadPlanner, "create_local_plan", _without_new_entries)
