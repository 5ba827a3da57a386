"""The base class of validated configuration sections."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

UnitFraction = Annotated[float, Field(ge=0, lt=1)]


class ConfigSection(BaseModel):
    """An immutable group of settings that rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
