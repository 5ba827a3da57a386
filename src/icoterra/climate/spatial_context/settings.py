"""The `globe_model` section of params.yaml, which documents each field."""

from typing import Annotated, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from icoterra.sections import ConfigSection, UnitFraction


class GlobeSettings(ConfigSection):
    network: str
    level: Annotated[int, Field(ge=2, le=8)]
    components: PositiveInt
    widths: Annotated[list[PositiveInt], Field(min_length=1)]
    dilations: list[PositiveInt]
    members: PositiveInt
    dropout: UnitFraction
    epochs: PositiveInt
    learning_rate: PositiveFloat
    pointwise_share: UnitFraction

    @model_validator(mode="after")
    def _check_dilations(self) -> Self:
        coarsest_side = 2 ** (self.level + 1 - len(self.widths))
        if max(self.dilations, default=1) > coarsest_side:
            raise ValueError(
                f"level={self.level} with {len(self.widths)} widths leaves {coarsest_side:g} cells along a face's "
                f"side, too few for the dilations {self.dilations}; raise level, or use fewer widths"
            )
        return self
