"""Images with their folds."""

from typing import NamedTuple

import numpy as np

from icoterra.io.images import ImageSet


class SplitImages(NamedTuple):
    images: ImageSet
    folds: np.ndarray  # each image's fold; negative for test images
    groups: np.ndarray  # duplicates share a number
