import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from fastconv.bench.case import BenchError
from fastconv.bench.images import picture
from fastconv.bench.user_files import read_source

GREY = np.arange(12).reshape(3, 4) * 20


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA"])
def test_every_kind_of_png_gives_its_grey_levels(tmp_path, mode):
    image = Image.fromarray(GREY.astype(np.uint8)).convert(mode)
    if "A" in mode:
        image.putalpha(100)
    image.save(path := tmp_path / "x.png")
    np.testing.assert_array_equal(picture(path, (3, 4), "float32"), GREY)


def test_deep_images_and_arrays_keep_their_values(tmp_path):
    Image.fromarray(GREY.astype(np.uint16) * 200).save(tmp_path / "x.png")
    np.save(tmp_path / "x.npy", np.asfortranarray(GREY / 7).astype(">f8"))
    np.testing.assert_array_equal(picture(tmp_path / "x.png", (3, 4), "float32"), GREY * 200)
    np.testing.assert_array_equal(picture(tmp_path / "x.npy", (3, 4), "float64"), GREY / 7)


@pytest.mark.parametrize(("name", "dtype"), [("x.png", "uint16"), ("x.tif", "float32")])
def test_deep_colour_keeps_its_values(tmp_path, name, dtype):
    colours = (np.array([[10, 100], [200, 1000]])[..., None] + [0, 1, 2]).astype(dtype)
    cv2.imwrite(path := tmp_path / name, colours[..., ::-1], [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    np.testing.assert_array_equal(picture(path, (2, 2), "float32", channels=3), colours)


@pytest.mark.parametrize(
    ("values", "dtype", "levels"),
    [
        (np.uint16([1000, 20000, 40000, 65535]), "uint8", [0, 75, 154, 255]),
        (np.uint16([1000, 20000, 40000, 65535]), "int32", [1000, 20000, 40000, 65535]),
        (np.float32([0, 0.2, 0.6, 1]), "uint8", [0, 51, 153, 255]),
        (np.float32([-3.4e38, 0, 0.2, 1]), "uint8", [0, 0, 51, 255]),
        (np.int16([-100, 0, 100, 155]), "uint8", [0, 100, 200, 255]),
        (np.float32([1, 2, 3, 9]), "uint8", [1, 2, 3, 9]),
        (np.float32([1, 2, 7, 9]), "bool", [0, 0, 1, 1]),
        (np.float64([-1e308, 0, 1, 2]), "float32", [np.finfo("f4").min, 0, 1, 2]),
    ],
)
def test_values_that_a_dtype_cannot_tell_apart_are_spread(tmp_path, values, dtype, levels):
    np.save(path := tmp_path / "x.npy", values.reshape(2, 2))
    assert picture(path, (2, 2), dtype).ravel().tolist() == levels


@pytest.mark.parametrize("name", ["x.tif", "x.npy"])
def test_pages_are_a_volume_and_a_flat_case_is_told_its_page(tmp_path, name):
    volume = np.arange(7 * 5 * 6, dtype=np.uint16).reshape(7, 5, 6) * 300
    cv2.imwritemulti(tmp_path / "x.tif", [*volume, volume[0, :2]])  # and a thumbnail
    np.save(tmp_path / "x.npy", volume)
    np.testing.assert_array_equal(picture(tmp_path / name, (7, 5, 6), "float32"), volume)
    np.testing.assert_array_equal(picture(tmp_path / name, (5, 6), "float32"), volume[3])
    remark = read_source(tmp_path / name).remark
    assert ("7 pages" in remark, "page 4" in remark) == (True, True)
    assert ("left out" in remark) == (name == "x.tif")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photograph_is_turned_as_viewers_show_it(tmp_path, orientation):
    (exif := Image.Exif())[274] = orientation
    Image.fromarray(GREY.astype(np.uint8)).save(path := tmp_path / "x.jpg", exif=exif)
    with Image.open(path) as stored:
        shown = np.asarray(ImageOps.exif_transpose(stored))
    np.testing.assert_allclose(picture(path, shown.shape, "float32"), shown, atol=1)


def test_a_larger_picture_mirrors_the_image(tmp_path):
    np.save(path := tmp_path / "x.npy", GREY)
    np.testing.assert_array_equal(picture(path, (7, 8), "uint8"), np.pad(GREY, 2, "symmetric"))


@pytest.mark.parametrize("content", [np.ones(5), np.ones((0, 5)), np.ones((2, 2), complex)])
def test_an_array_that_is_no_image_is_refused(tmp_path, content):
    np.save(path := tmp_path / "x.npy", content)
    with pytest.raises(BenchError, match="expected real numbers of shape"):
        picture(path, (3, 4), "float32")


@pytest.mark.parametrize("name", ["x.npy", "x.png"])
@pytest.mark.parametrize("content", [b"", b"some text"])
def test_an_unreadable_file_is_named(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(BenchError, match=f"cannot read .*{name}"):
        picture(path, (3, 4), "float32")


def test_channels_first_is_not_read_as_a_thin_image(tmp_path):
    np.save(path := tmp_path / "x.npy", np.ones((3, 20, 30)))
    with pytest.raises(BenchError, match="channels first"):
        picture(path, (3, 4), "float32")
