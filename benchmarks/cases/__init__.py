from . import box_cox, broadcast_to, fits, frames, layers, lerp, models, numbers, select, windows

MODULES = box_cox, layers, fits, frames, windows, lerp, select, broadcast_to, numbers, models
CASES = [case for module in MODULES for case in module.CASES]
