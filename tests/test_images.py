import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from lib.errors import StudyError
from lib.images import UnreadableImage, find_images, read_image

RAMP = np.linspace(0, 255, 40 * 60).reshape(40, 60).astype(np.uint8)
PIXELS = np.dstack([RAMP, RAMP // 2, 255 - RAMP])


def saved(path, image=None, **options):
    (image or Image.fromarray(PIXELS)).save(path, **options)
    return path


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + zlib.crc32(kind + body).to_bytes(4)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6  # shown a quarter turn clockwise
    return exif


@pytest.mark.parametrize("name", ["a.bmp", "a.PNG", "é ü.tif", "a.webp"])
def test_lossless_formats_give_the_same_pixels(tmp_path, name):
    pixels = read_image(saved(tmp_path / name, lossless=True))
    assert pixels.dtype == np.uint8
    np.testing.assert_array_equal(pixels, PIXELS)


def test_content_decides_the_format(tmp_path):
    np.testing.assert_array_equal(read_image(saved(tmp_path / "a.jpg", format="PNG")), PIXELS)


@pytest.mark.parametrize(
    ("mode", "name"), [("RGB", "a.jpg"), ("CMYK", "a.jpg"), ("CMYK", "a.tif"), ("RGBA", "a.png")]
)
def test_colour_modes(tmp_path, mode, name):
    pixels = read_image(saved(tmp_path / name, Image.fromarray(PIXELS).convert(mode)))
    assert np.abs(pixels.astype(int) - PIXELS).mean() < 3


def test_transparency_is_laid_on_white(tmp_path):
    palette = Image.fromarray(np.array([[0, 1]], np.uint8))
    palette.putpalette([0, 0, 0, 200, 10, 90])
    alpha = Image.fromarray(np.array([[[0, 0, 0, 0], [200, 10, 90, 255]]], np.uint8))
    for path in (
        saved(tmp_path / "p.png", palette, transparency=0),
        saved(tmp_path / "a.png", alpha),
    ):
        assert read_image(path).tolist() == [[[255, 255, 255], [200, 10, 90]]]


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_sixteen_bit_files_at_any_camera_depth(tmp_path, name, bits):
    cv2.imwrite(str(tmp_path / name), PIXELS[..., ::-1].astype(np.uint16) << (bits - 8))
    np.testing.assert_array_equal(read_image(tmp_path / name), PIXELS)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_exif_rotation(tmp_path, name):
    pixels = read_image(saved(tmp_path / name, exif=turned()))
    assert np.abs(pixels.astype(int) - np.rot90(PIXELS, -1)).mean() < 3


def test_exif_rotation_of_twelve_bit_data(tmp_path):
    png = cv2.imencode(".png", PIXELS[..., ::-1].astype(np.uint16) << 4)[1].tobytes()
    exif = png_chunk(b"eXIf", turned().tobytes().removeprefix(b"Exif\0\0"))
    (tmp_path / "a.png").write_bytes(png[:33] + exif + png[33:])
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), np.rot90(PIXELS, -1))


@pytest.mark.parametrize(
    ("mode", "name"),
    [("L", "a.png"), ("LA", "a.png"), ("P", "a.png"), ("I;16", "a.png"), ("F", "a.tif")]
    + [("RGB", "a.bmp"), ("RGB", "a.jpg"), ("RGB", "a.webp")],
)
def test_greyscale_is_refused_however_it_is_saved(tmp_path, mode, name):
    with pytest.raises(UnreadableImage, match="greyscale"):
        read_image(saved(tmp_path / name, Image.fromarray(RAMP).convert(mode)))


@pytest.mark.parametrize("colour", ["white", "black", "pink"])
def test_a_uniform_image_is_blank(tmp_path, colour):
    with pytest.raises(UnreadableImage, match="blank"):
        read_image(saved(tmp_path / "a.jpg", Image.new("RGB", (30, 30), colour)))


def test_a_speck_of_colour_on_black_is_kept(tmp_path):
    image = Image.new("RGB", (64, 64))
    image.putpixel((3, 3), (120, 20, 160))
    assert read_image(saved(tmp_path / "a.png", image))[3, 3].tolist() == [120, 20, 160]


@pytest.mark.parametrize("name", ["a.bmp", "a.jpg", "a.png", "a.tif", "a.webp"])
def test_truncated_files(tmp_path, name):
    content = saved(tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) * 3 // 4])
    with pytest.raises(UnreadableImage, match="truncated"):
        read_image(tmp_path / name)


@pytest.mark.parametrize(
    ("content", "reason"), [(b"", "empty"), (b"some text", "not an image"), (None, "be opened")]
)
def test_the_reason_holds_no_path(tmp_path, content, reason):
    if content is not None:
        (tmp_path / "smith.jpg").write_bytes(content)
    with pytest.raises(UnreadableImage, match=reason) as error:
        read_image(tmp_path / "smith.jpg")
    assert "smith" not in str(error.value)


@pytest.mark.parametrize("side", [10_001, 60_000])
def test_a_huge_image_is_refused_by_its_header(tmp_path, side):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", b""))
    with pytest.raises(UnreadableImage, match=f"{side} x {side} .* 100 million"):
        read_image(tmp_path / "a.png")


def test_find_images_skips_system_files(tmp_path):
    kept = [".DS_1.jpg", "B.JPG", "é d/c.tiff", "folder.png/d.webp"]
    for name in [*kept, "._B.JPG", "Thumbs.db", ".DS_Store", "__MACOSX/e.jpg", ".git/f.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert set(find_images(tmp_path)) == {tmp_path / name for name in kept}


@pytest.mark.skipif(sys.platform == "win32", reason="links need privileges")
def test_find_images_follows_links_but_not_loops(tmp_path):
    root, other = tmp_path / "root", tmp_path / "other"
    for folder in root, other:
        folder.mkdir()
        (folder / "a.png").touch()
    links = {root / "in": other, other / "back": root, root / "up": tmp_path, root / "me": "me"}
    for link, target in links.items():
        link.symlink_to(target)
    assert find_images(root) == [root / "a.png", root / "in" / "a.png"]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(StudyError, match="nowhere"):
        find_images(tmp_path / "nowhere")


def test_reading_and_writing_import_nothing_heavy():
    code = "import sys, lib.images, lib.tables; print({'pandas', 'torch', 'cv2'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
