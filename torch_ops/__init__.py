"""Fast, exact operators for PyTorch. Importing the package registers `torch.ops.myops.*`."""

import inspect as _inspect

# First, since every other module needs the operators to exist.
from ._loader import cpu_capability  # isort: skip

from . import _integrations, distributions, nn, onnx, swa_utils
from ._averaging.foreach_lerp import foreach_lerp_
from ._averaging.lerp_inplace import lerp_
from ._integrations.export import decomposition_table
from ._legacy import names as _old_names
from ._ops.box_cox import batch_box_cox, box_cox
from ._ops.broadcast_args import broadcast_args
from ._ops.broadcast_to import broadcast_to
from ._ops.lerp import lerp
from ._ops.select import select
from ._ops.where import where
from ._power.fit.lambdas import fit_box_cox, fit_yeo_johnson
from ._power.fit.windows import fit_windows
from ._power.inv_box_cox import inv_box_cox
from ._power.layer.scaler import Scaler
from ._power.profile import LambdaProfile, profile_lambda
from ._power.yeo_johnson import inv_yeo_johnson, yeo_johnson

__version__ = "0.4.0"

__all__ = [
    "LambdaProfile",
    "Scaler",
    "batch_box_cox",
    "box_cox",
    "broadcast_args",
    "broadcast_to",
    "cpu_capability",
    "decomposition_table",
    "distributions",
    "fit_box_cox",
    "fit_windows",
    "fit_yeo_johnson",
    "foreach_lerp_",
    "inv_box_cox",
    "inv_yeo_johnson",
    "lerp",
    "lerp_",
    "nn",
    "onnx",
    "profile_lambda",
    "select",
    "swa_utils",
    "where",
    "yeo_johnson",
]

# Pickles and torch.fx graphs record a function's module, and only this one is public.
for _name in __all__:
    if _inspect.isfunction(globals()[_name]):
        globals()[_name].__module__ = __name__
Scaler.__module__ = __name__

_integrations.install()
_old_names.install()
