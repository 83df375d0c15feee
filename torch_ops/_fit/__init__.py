"""Maximum-likelihood fitting of the Box-Cox transform."""

from .likelihood import fit_box_cox

__all__ = ["fit_box_cox"]
