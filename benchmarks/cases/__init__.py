from . import box_cox, broadcast_to, lerp, models, select

CASES = [case for module in (box_cox, lerp, select, broadcast_to, models) for case in module.CASES]
