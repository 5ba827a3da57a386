"""Definitions that the networks share with their inference in NumPy. This module does not import torch."""

from typing import Literal

Layer = Literal["climate", "biome", "cover"]
BLEND_WIDTH = 1.0  # K, in a classifier's networks
PET_SCALE_MM = 100  # the unit of the PET estimator's output
