"""Validate the images and their split: labels, contrast, class coverage and leakage of duplicates."""

import pandas as pd

from icoterra.io.images import ImageSet
from icoterra.pipeline import layout
from icoterra.pipeline.check_results import CheckResult, write_check_results
from icoterra.pipeline.expectations import require_range, validate_rules
from icoterra.pipeline.stage import Stage


def check_images(images: ImageSet, split: pd.DataFrame) -> CheckResult:
    """Validate `images` and `split`, which has the `fold` and the duplicate `group` of each image."""
    class_count = len(images.classes)
    split_counts = split.groupby("group")["fold"].transform("nunique")
    class_split_counts = split.groupby(images.labels)["fold"].transform("nunique")
    total_split_count = split["fold"].nunique()
    is_varied = pd.Series([(image != image[0, 0]).any() for image in images.pixels], dtype=int)
    rules = [
        require_range(
            f"Each image must belong to one of the {class_count} classes", pd.Series(images.labels), 0, class_count - 1
        ),
        require_range("Images that share pixels must all lie in one fold, or all in the test set", split_counts, 1, 1),
        require_range(
            f"Each class must occur in all {total_split_count} parts of the split: the test set and each fold",
            class_split_counts,
            total_split_count,
        ),
        # An image of open water can be uniform, but over 10% of uniform images indicates a failed export.
        require_range("At least 90% of the images must have more than one colour", is_varied, 1, min_fraction=0.9),
    ]
    counts = {"images that share pixels with another": int(split["group"].duplicated(keep=False).sum())}
    return validate_rules("the images", len(split), rules, lambda row: images.names[row]) | {"counts": counts}


def run(stage: Stage) -> None:
    images = ImageSet.load(layout.IMAGES_FILE)
    write_check_results(stage.output_path, [check_images(images, pd.read_csv(layout.SPLIT_FILE))])
