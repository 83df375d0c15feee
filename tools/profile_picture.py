"""Draw docs/profile.png."""

from pathlib import Path

from sklearn.datasets import load_breast_cancer

import torch_ops

table = load_breast_cancer(as_frame=True).data
figure = torch_ops.profile_lambda(table[["mean texture", "area error"]]).plot()
figure.savefig(Path(__file__).parent.parent / "docs" / "profile.png", dpi=90)
