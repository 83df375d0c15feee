"""The checks that every in-place lerp makes."""

from torch import Tensor

from .._compat import known
from .._ops.lerp import Weight, result_dtype
from .._registry import checks
from .._registry.records import Declined

WRITES = Declined("tracers turn an update into a functional call and a copy")


def _may_overlap_itself(tensor: Tensor) -> bool:
    """No two indices meet if each stride exceeds the farthest offset that smaller ones reach."""
    dims = [
        (n, stride) for n, stride in zip(tensor.shape, tensor.stride(), strict=True) if known(n > 1)
    ]
    for index, (_, stride) in enumerate(dims):
        others = dims[:index] + dims[index + 1 :]
        if known(stride <= sum((n - 1) * s for n, s in others if known(s <= stride))):
            return not known(tensor.numel() == 0)
    return False


def check_update(self: Tensor, end: Tensor, weight: Weight, op: str = "lerp_") -> Tensor:
    """Check that the result can be written to `self`, and return `self`. Errors name `op`."""
    if checks.common_device(op, self=self, end=end, weight=weight) != self.device:
        raise RuntimeError(f"{op}: self on {self.device} cannot hold a result from another device")
    dtype = result_dtype(op, self, end, weight)
    if dtype.is_complex and not self.is_complex():
        raise RuntimeError(
            f"{op}: self of dtype {self.dtype} cannot hold a result of dtype {dtype}"
        )
    checks.check_broadcasts_to_self(op, "end", end, self)
    if isinstance(weight, Tensor):
        checks.check_broadcasts_to_self(op, "weight", weight, self)
    if _may_overlap_itself(self):
        raise RuntimeError(
            f"{op}: self of shape {list(self.shape)} and strides {list(self.stride())} may "
            "overlap itself in memory; clone it first"
        )
    return self


def unbatched_self(op: str) -> RuntimeError:
    return RuntimeError(f"{op}: under vmap, self must be batched when another argument is")
