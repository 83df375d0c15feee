"""Which of the two transforms is meant."""

from enum import IntEnum


class Kind(IntEnum):
    """States and exported programs store these numbers. csrc/layer/state.h has them too."""

    BOX_COX = 0
    YEO_JOHNSON = 1

    @classmethod
    def of_method(cls, method: str) -> "Kind":
        """The kind that a `method` argument names, as scikit-learn spells it."""
        if not isinstance(method, str):
            raise ValueError(
                f"The 'method' parameter must be a string, got a {type(method).__name__}"
            )
        if method == "box-cox":
            return cls.BOX_COX
        if method == "yeo-johnson":
            return cls.YEO_JOHNSON
        raise ValueError(
            f"The 'method' parameter must be 'yeo-johnson' or 'box-cox', got {method!r}"
        )

    @property
    def layer_name(self) -> str:
        return "BoxCox" if self is Kind.BOX_COX else "YeoJohnson"

    @property
    def operator_name(self) -> str:
        return "box_cox" if self is Kind.BOX_COX else "yeo_johnson"
