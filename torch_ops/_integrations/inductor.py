"""Lets Inductor fuse the cheap operators, and ties its cache to this build of the package."""

import hashlib
from typing import Any

import torch

from .. import _compat
from .._loader import PACKAGE
from .._support.checks import FLOATS
from .._support.registry import RECORDS, Declined, Function
from .after_import import after_import

# Those for which Inductor generates vector code.
_VECTOR_DTYPES = (*FLOATS, torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64)


def _decomposition(fake: Function, fusion: Function) -> Function:
    def decompose(*args: Any) -> Any:
        result = fake(*args)
        if result.dtype not in _VECTOR_DTYPES:
            return NotImplemented
        return torch.ops.aten.copy(result, fusion(*args))

    return decompose


def _register() -> None:
    # A cached graph holds our decompositions and derivative formulas, but its key does not.
    files = [*sorted(PACKAGE.rglob("*.py")), PACKAGE / "_lib" / "build.json"]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files))
    _compat.add_to_compile_cache_key(digest.hexdigest())
    _compat.add_inductor_decompositions(
        {
            op: _decomposition(record.fake, record.fusion)
            for op, record in RECORDS.items()
            if not isinstance(record.fusion, Declined)
        }
    )


def install() -> None:
    """Importing Inductor takes over a second, so wait until something else does."""
    after_import(
        _compat.INDUCTOR,
        _register,
        "Compiled code will call its kernels without fusing them; clear the compile cache when you "
        "upgrade torch_ops.",
    )
