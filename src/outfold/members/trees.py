"""What the members made of LightGBM's trees have in common."""

from typing import Any, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from pydantic import model_validator as validator

from outfold.config import Member
from outfold.config.member import Need
from outfold.validation import Strings

TREES_FILE = "trees.json"


class TreeSettings(Member):
    oofs: Strings = []
    rounds: PositiveInt = 1000
    lr: PositiveFloat = 0.05
    leaves: int = Field(15, ge=2, le=131_072)
    leaf_rows: PositiveInt = 20
    feature_share: float = Field(0.7, gt=0, le=1)
    l2: NonNegativeFloat = 1.0

    @validator(mode="after")
    def _trains_on_rows_with_oofs(self) -> Self:
        if self.oofs and (self.extra_data or self.pseudo_labels or self.distil):
            raise ValueError("only the training file has oofs; remove extra_data, pseudo_labels and distil")
        return self

    def libraries(self) -> set[str]:
        return super().libraries() | {"lightgbm"}

    def needs(self) -> list[Need]:
        return [*super().needs(), *(Need("oofs", name) for name in self.oofs)]

    def parameters(self, seed: int, features: int, rising: int) -> dict[str, Any]:
        """These settings as LightGBM names them. The output may only rise with the last `rising` of the features."""
        return {
            "learning_rate": self.lr,
            "num_leaves": self.leaves,
            "min_data_in_leaf": self.leaf_rows,
            "feature_fraction": self.feature_share,
            "lambda_l2": self.l2,
            "monotone_constraints": [0] * (features - rising) + [1] * rising if rising else None,
            "seed": seed,
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
        }
