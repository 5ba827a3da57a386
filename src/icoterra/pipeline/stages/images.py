"""Read the images of `data.images`, resize them, and store them as one `ImageSet`."""

from icoterra.io.images import load_digit_images, read_images
from icoterra.pipeline import layout
from icoterra.pipeline.sources import open_source
from icoterra.pipeline.stage import Stage


def run(stage: Stage) -> None:
    size = stage.params.images.size
    source = open_source(stage.params.data.images, builtins=["digits"])
    images = load_digit_images(size) if source.builtin else read_images(source.get_single_path(), size)
    images.save(layout.IMAGES_FILE)
    source.write_provenance(layout.get_provenance_file("images"))
    print(f"{len(images.labels):,} images in {len(images.classes)} classes")
