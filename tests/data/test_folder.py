import numpy as np
import pytest
from PIL import Image

from monodepth_zoo import InputError
from monodepth_zoo.data.folder import read_folder

CLEAN = "file_name,depth_file_name,depth_scale,fx,fy,cx,cy\nin/a.png,d.png,1000,50.5,51,19.5,9\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "in").mkdir()
    Image.new("RGB", (40, 20)).save(tmp_path / "in/a.png")
    Image.fromarray(np.array([[0, 2500]], np.uint16)).save(tmp_path / "d.png")

    def one(text, encoding="utf-8"):
        (tmp_path / "metadata.csv").write_bytes(text.encode(encoding))
        (sample,) = read_folder(tmp_path)
        return sample

    return one


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".5", ",5"),
        CLEAN.replace(",", ";").replace(".5", ",500"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("in/", "in\\"),
        CLEAN.replace("file_name,d", "File Name,D"),
        "My pictures\n\n" + CLEAN + ",,,,,,\n\n",
        CLEAN.replace("cy\n", "cy,note\n").replace(",9\n", ',9,"a, b\nc"\n'),
    ],
)
def test_tables_as_people_save_them(read, text):
    sample = read(text)
    assert sample.view.intrinsics.tolist() == [[50.5, 0, 19.5], [0, 51, 9], [0, 0, 1]]
    assert sample.depth().tolist() == [[0, 2.5]] and sample.metric and sample.view.load().size == (40, 20)


def test_optional_columns(read):
    bare = read("file_name\nin/a.png")
    assert (bare.depth, bare.view.intrinsics, bare.partner) == (None, None, None)
    assert read("file_name,fx\nin/a.png,30").view.intrinsics.tolist() == [
        [30, 0, 19.5],
        [0, 30, 9.5],
        [0, 0, 1],
    ]
    assert not read(CLEAN.replace("1000", "relative")).metric
    assert (
        read("file_name,right_file_name,baseline_m\nin/a.png,in/a.png,0.12").partner.world_from_camera[0, 3]
        == 0.12
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1000", '"1,000"'), "line 2: depth_scale is '1,000', which may mean 1000 or 1."),
        (CLEAN.replace("1000", "1.000"), "which may mean 1000 or 1."),
        (CLEAN.replace("1000", ""), "line 2: depth_scale is needed"),
        (CLEAN.replace("50.5", "50,5"), "line 2: 8 cells under 7 columns"),
        (CLEAN.replace("50.5", "wide"), "fx must be a positive number"),
        (CLEAN.replace("a.png", "b.png"), "b.png is missing"),
        (CLEAN.replace("file_name,d", "image,d"), "no file_name column"),
        (CLEAN.replace("fy", "fx"), "two columns named fx"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_another_encoding_is_named(read):
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read(CLEAN, "utf-16")


def test_the_real_tables(data):
    driving = read_folder(data / "driving")
    counts = [
        sum(bool(part(s)) for s in driving)
        for part in (lambda s: s.depth, lambda s: s.partner, lambda s: s.view.intrinsics is None)
    ]
    assert (len(driving), counts) == (1262, [135, 180, 704])
