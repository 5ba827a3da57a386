import io
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from icoterra import InputError
from icoterra.experiments.tasks.images.duplicates import group_duplicates
from icoterra.experiments.tasks.images.splits import TEST, split_images
from icoterra.io.images import ImageSet, read_images

GREY = np.arange(0, 256, 4, dtype=np.uint8).reshape(8, 8)


@pytest.fixture
def image_directory(tmp_path):
    for name in ("sea", "wood"):
        (tmp_path / "set" / name).mkdir(parents=True)
        Image.fromarray(GREY).convert("RGB").save(tmp_path / "set" / name / "a.png")
    return tmp_path / "set"


def test_every_image_encoding_gives_the_same_pixels(image_directory):
    grey = Image.fromarray(GREY)
    grey.save(image_directory / "sea/GREY.TIF")
    grey.convert("RGBA").save(image_directory / "sea/alpha.png")
    grey.convert("P").save(image_directory / "sea/palette.gif")
    Image.fromarray(GREY.astype(np.uint16) * 257).save(image_directory / "sea/deep.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    grey.rotate(90).save(image_directory / "sea/phone.png", exif=exif)
    for ignored_name in ("sea/.DS_Store", "sea/Thumbs.db", "sea/a.png.aux.xml", "__MACOSX/sea/._a.png", "readme.txt"):
        (image_directory / ignored_name).parent.mkdir(parents=True, exist_ok=True)
        (image_directory / ignored_name).write_text("not a picture")
    images = read_images(image_directory, 8)
    assert images.classes[images.labels].tolist() == ["sea"] * 6 + ["wood"]
    assert (images.pixels == GREY[..., None]).all()


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_reads_like_its_directory(image_directory, tmp_path, kind):
    Image.fromarray(GREY[:5]).save(image_directory / "wood/wide.png")
    archive = read_images(Path(shutil.make_archive(tmp_path / "packed", kind, image_directory)), 8)
    for name, expected in vars(read_images(image_directory, 8)).items():
        np.testing.assert_array_equal(getattr(archive, name), expected)


def test_an_archive_writes_nothing(image_directory, tmp_path):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for name in ("x/sea/a.png", "x/wood/a.png", "../escaped.png"):
            archive.writestr(name, (image_directory / "sea/a.png").read_bytes())
    before = set(tmp_path.parent.rglob("*"))
    with pytest.raises(InputError, match=r"escaped\.png"):
        read_images(tmp_path / "set.zip", 8)
    assert set(tmp_path.parent.rglob("*")) == before


@pytest.mark.parametrize("name", ["sea/broken.jpg", "sea/photo.heic", "stray.png", "sea/float.tif"])
def test_an_unusable_file_is_refused_by_name(image_directory, name):
    if name.endswith(".tif"):
        Image.fromarray(GREY.astype(np.float32)).save(image_directory / name)
    else:
        (image_directory / name).write_bytes(b"junk")
    with pytest.raises(InputError, match=name):
        read_images(image_directory, 8)


def test_16_bit_images_that_use_little_of_their_range_are_refused(image_directory):
    for name in ("sea", "wood"):
        Image.fromarray(GREY.astype(np.uint16) * 16).save(image_directory / name / "a.png")
    with pytest.raises(InputError, match="nearly black"):
        read_images(image_directory, 8)


def test_an_archive_that_unpacks_past_the_limit_is_refused_unread(image_directory, tmp_path, monkeypatch):
    (image_directory / "sea/b.png").write_bytes(bytes(10**6))
    monkeypatch.setattr("icoterra.io.images.MAX_SOURCE_BYTES", 10**5)
    with pytest.raises(InputError, match=r"packed\.zip passes the limit"):
        read_images(Path(shutil.make_archive(tmp_path / "packed", "zip", image_directory)), 8)


def generate_scenes(count, size, seed=0):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(count, size, size, 3)), (0, 1.5, 1.5, 0))
    return np.clip(128 + 50 * noise / noise.std(), 0, 255).astype(np.uint8)


@pytest.mark.parametrize("max_tree_size", [2**18, 2**10])
def test_copies_and_overlapping_crops_are_grouped_and_nothing_else(monkeypatch, max_tree_size):
    monkeypatch.setattr("icoterra.experiments.tasks.images.duplicates._MAX_TREE_SIZE", max_tree_size)
    scenes = generate_scenes(12, 200)
    lossy = io.BytesIO()
    Image.fromarray(scenes[1, :128, :128]).save(lossy, "JPEG", quality=70)
    extra = [scenes[0, :128, :128], np.asarray(Image.open(lossy)), scenes[2, 40:168, 61:189] // 2]
    groups = group_duplicates(np.concatenate([scenes[:, :128, :128], extra]))
    assert len(set(groups[:12])) == 12
    assert groups[12:].tolist() == groups[:3].tolist()


def test_the_identical_airplanes_of_uc_merced_are_found(real_data):
    images = read_images(real_data / "ucmerced/original_tiffs", 128)
    groups = dict(zip(images.names, group_duplicates(images.pixels), strict=True))
    assert groups["airplane/airplane01.tif"] == groups["airplane/airplane02.tif"]
    assert len(set(groups.values())) == 8


@pytest.mark.parametrize("seed", range(3))
def test_splits_are_stratified_and_keep_duplicates_together(seed):
    rng = np.random.default_rng(seed)
    originals = np.concatenate([np.arange(225), rng.integers(225, size=25)])
    labels = originals % 3
    images = ImageSet(generate_scenes(225, 8)[originals], labels, np.array(list("abc")), np.arange(250).astype(str))
    table = split_images(images, 5, seed)
    assert (table.groupby(originals)["fold"].nunique() == 1).all()
    fractions = table.groupby("class")["fold"].value_counts(normalize=True).unstack()
    np.testing.assert_allclose(fractions[TEST], 0.2, atol=0.025)
    np.testing.assert_allclose(fractions[list(range(5))], 0.16, atol=0.025)


def test_a_class_too_small_for_the_folds_is_named():
    labels = np.repeat([0, 1], [20, 4])
    with pytest.raises(InputError, match="rare has 4"):
        split_images(ImageSet(generate_scenes(24, 8), labels, np.array(["common", "rare"]), labels.astype(str)), 5, 0)
