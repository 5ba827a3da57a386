"""Assign the images to folds, with overlapping images in the same fold."""

from icoterra.experiments.tasks.images.splits import split_images
from icoterra.files import write_atomically
from icoterra.io.images import ImageSet
from icoterra.pipeline import layout
from icoterra.pipeline.stage import Stage


def run(stage: Stage) -> None:
    images = ImageSet.load(layout.IMAGES_FILE)
    table = split_images(images, stage.params.split.folds, stage.params.split.seed)
    with write_atomically(stage.output_path) as temporary_path:
        table.drop(columns=["name", "class"]).assign(label=images.labels).to_csv(temporary_path, index_label="image")
    has_duplicate = table["group"].duplicated(keep=False)
    print(f"{has_duplicate.sum():,} images share pixels with another, and stay on its side of every split")
