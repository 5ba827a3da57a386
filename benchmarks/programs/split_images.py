"""Read images and split them into five folds: python split_images.py ARCHIVE"""

import sys
from pathlib import Path

from icoterra.experiments.tasks.images.splits import split_images
from icoterra.io.images import read_images

if __name__ == "__main__":
    split_images(read_images(Path(sys.argv[1]), 128), 5, 0)
