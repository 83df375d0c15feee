"""A fitted transform with its tails, `Scaler`, and the operator that evaluates it."""
