import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
import torch
from PIL import ExifTags, Image, ImageOps
from support import QuietHandler, answering, relative_gap

from monodepth_zoo import InputError
from monodepth_zoo.inference.images import load_picture


def pixels(source):
    return np.asarray(load_picture(source).image).astype(int)


def test_arrays_and_tensors_are_the_same_picture(street):
    array = np.array(street)
    tensor = torch.from_numpy(array).permute(2, 0, 1)
    forms = (
        array / 255,
        array.astype(np.uint16) * 257,
        array[:, ::-1][:, ::-1],
        tensor,
        (tensor / 255).requires_grad_(),
    )
    for form in (*forms, street.convert("RGBA")):
        assert np.array_equal(pixels(form), array)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("RGB", "webp"),
        ("RGB", "tiff"),
        ("RGB", "heic"),
        ("P", "png"),
        ("RGBA", "png"),
        ("CMYK", "jpg"),
        ("L", "jpg"),
        ("LA", "png"),
    ],
)
def test_files_of_every_form(street, tmp_path, mode, suffix):
    image, path = street.convert(mode, palette=Image.Palette.ADAPTIVE), tmp_path / f"a.{suffix}"
    (pillow_heif.from_pillow(image) if suffix == "heic" else image).save(path)
    assert np.abs(pixels(path) - np.asarray(image.convert("RGB"))).mean() < 4


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
def test_sixteen_bits_are_not_clipped(street, tmp_path, suffix):
    grey = np.asarray(street.convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 257).save(path := tmp_path / f"a.{suffix}")
    assert np.array_equal(pixels(path)[..., 0], grey)


def test_what_transparency_hides_stays_hidden():
    assert pixels(Image.new("RGBA", (2, 2), (9, 9, 9, 0))).min() == 255


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
def test_exif_rotation_is_applied(street, tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    street.rotate(90, expand=True).save(path := tmp_path / f"a.{suffix}", exif=exif)
    assert np.abs(pixels(path) - np.asarray(street)).mean() < 4
    assert np.array_equal(pixels(Image.open(path)), pixels(path))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_exif_never_stops_a_photo(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Make] = 6, "Camera"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 50
    for at in range(14, len(whole := exif.tobytes())):
        for value in (2, 5, 255):
            Image.new("RGB", (8, 4)).save(
                path := tmp_path / "a.jpg", exif=whole[:at] + bytes([value]) + whole[at + 1 :]
            )
            assert sorted(load_picture(path).size) == [4, 8]


def test_an_upright_picture_is_not_turned_twice(street, tmp_path):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        street.save(path := tmp_path / "a.png", exif=exif, compress_level=0)
        expected = np.asarray(ImageOps.exif_transpose(Image.open(path)))
        assert np.array_equal(pixels(load_picture(path).image), expected)


def test_a_redirects_body_is_not_read_and_secrets_are_not_shown(serve, street):
    target = serve(answering(encoded(street, "PNG")))

    class Redirect(QuietHandler):
        def do_GET(self):  # The body that it promises never comes.
            self.reply(status=302, length=1 << 40, Location=target)
            self.rfile.read(1)

    assert np.array_equal(pixels(serve(Redirect) + "/a.png"), street)
    with pytest.raises(InputError, match="404") as caught:
        load_picture(serve(answering(status=404)).replace("//", "//me:secret@") + "/a.png?key=secret")
    assert "secret" not in str(caught.value)


def test_an_exif_focal_length_shapes_points_but_claims_no_metres(tiny, tmp_path):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 50
    Image.new("RGB", (360, 240)).save(path := tmp_path / "a.jpg", exif=exif)
    result = tiny.predict(path)
    assert result.intrinsics[0, 0] == pytest.approx(500) and not result.metric


def test_a_real_photo_re_encoded_enlarged_or_turned_gives_the_same_depth(ift, data, tmp_path):
    photo = Image.open(next((data / "kitti/2011_09_26").glob("*0036*/image_02/data/*")))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 8
    photo.save(tmp_path / "again.jpg")
    photo.save(tmp_path / "again.webp")
    photo.resize((photo.width * 3, photo.height * 3)).save(tmp_path / "large.jpg", quality=90)
    photo.rotate(-90, expand=True).save(tmp_path / "turned.jpg", exif=exif, quality=90)
    clean = ift.predict(photo).depth
    for path in tmp_path.glob("*.*"):
        depth = ift.predict(path).depth
        assert relative_gap(depth[1::3, 1::3] if path.stem == "large" else depth, clean).mean() < 0.03, (
            path.name
        )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.full((8, 8, 3), 200.0), "between 0 and 1"),
        (np.full((8, 8, 3), np.nan), "between 0 and 1"),
        (torch.randn(3, 8, 8), "do not normalise"),
        (np.zeros((3, 8, 8), np.uint8), "H×W×3"),
        (torch.zeros(8, 8, 3), "3×H×W"),
        (torch.zeros(1, 3, 8, 8), "3×H×W"),
        (np.zeros((8, 8, 3), int), "int64"),
        (np.zeros((0, 8, 3), np.uint8), "8×0"),
        (np.zeros((2, 500, 3), np.uint8), "at most 50 times"),
        (None, "not NoneType"),
        ("nowhere.jpg", "nowhere.jpg: No such file"),
    ],
)
def test_ambiguous_input_gets_a_message(source, message):
    with pytest.raises(InputError, match=message):
        load_picture(source)


def encoded(image, kind):
    image.save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def test_unreadable_files_get_one_clear_error(street, tmp_path):
    cut = [encoded(street, kind)[:3000] for kind in ("JPEG", "PNG", "WEBP", "TIFF")]
    for content in (b"", b"<html>", encoded(street, "EPS"), *cut):
        (path := tmp_path / "a.jpg").write_bytes(content)
        with pytest.raises(InputError, match=r"^Cannot read .*a\.jpg: [^\n]*$"):
            load_picture(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 60_000])
def test_too_many_pixels_are_refused_before_decoding(tmp_path, side):
    png = encoded(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    (path := tmp_path / "a.png").write_bytes(
        png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    )
    with pytest.raises(InputError, match="limit of 150,000,000 pixels"):
        load_picture(path)


def test_urls(serve, street):
    png = encoded(street, "PNG")
    assert np.array_equal(pixels(serve(answering(png)) + "/a.png"), street)
    faults = {
        "404": answering(status=404),
        "broke off": answering(png[:99], length=len(png)),
        "limit": answering(length=1 << 30),
    }
    for message, handler in faults.items():
        with pytest.raises(InputError, match=message):
            load_picture(serve(handler) + "/a.png")
