"""Updates in place, for moving averages: `lerp_`, its list form and stochastic rounding."""
