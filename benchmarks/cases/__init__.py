from . import box_cox, broadcast_to, fits, frames, layers, lerp, models, select

MODULES = box_cox, layers, fits, frames, lerp, select, broadcast_to, models
CASES = [case for module in MODULES for case in module.CASES]
