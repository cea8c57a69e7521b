import json
import sys

import numpy as np
import pytest
from PIL import Image
from support import answering

import monodepth_zoo as zoo


@pytest.fixture
def predict(cli, tiny, tmp_path, monkeypatch):
    """`predict` with a small model, in an empty folder."""
    name = f"local-dir:{tiny.save_pretrained(tmp_path / 'model')}"
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    return lambda *arguments: cli("predict", *arguments, "--model", name)


def photos(tmp_path, *names):
    for index, name in enumerate(names):
        (path := tmp_path / "here" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20 + index, 20), "grey").save(path)


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def test_demo_shows_a_picture_beside_its_depth(cli, tmp_path):
    assert cli("demo", "--out", tmp_path / "demo.jpg")[0] == 0
    picture = np.asarray(Image.open(tmp_path / "demo.jpg").convert("L"))
    assert picture.shape == (288, 1920)
    assert (
        picture[-20:, 1400:1480].mean() > 180 and picture[:20, 1400:1480].mean() < 60
    )  # Road is near, sky far.


def test_list(cli):
    assert [row["name"] for row in json.loads(cli("list", "--json")[1])] == zoo.list_models()
    assert [line.split()[0] for line in cli("list", "ift*")[1].splitlines()] == [
        "name",
        "ift-bilateral-kitti",
    ]


def test_no_two_inputs_share_an_output(predict, tmp_path):
    photos(
        tmp_path,
        "in/a.jpg",
        "in/a.png",
        "in/x/b.jpg",
        "in/y/b.jpg",
        "in/c.1.JPG",
        "in/._a.jpg",
        "in/a.jpg.png",
    )
    assert predict("in", "--out", "in/out", "--format", "npy")[0] == 0
    widths = {name: np.load(f"in/out/{name}").shape[1] for name in files(tmp_path / "here/in/out")}
    assert widths == {
        "a.jpg.npy": 20,
        "a.png.npy": 21,
        "x/b.npy": 22,
        "y/b.npy": 23,
        "c.1.npy": 24,
        "a.jpg-2.npy": 26,
    }


def test_every_format_and_a_url(predict, serve, tiny, tmp_path):
    photos(tmp_path, "a.png")
    url = serve(answering((tmp_path / "here/a.png").read_bytes())) + "/..%2F/b.png?size=1"
    assert predict("a.png", url, "--format", "jpg,png,npy,ply", "--focal-px", 30)[0] == 0
    assert files(tmp_path / "here/depth") == [
        f"{stem}.{suffix}" for stem in "ab" for suffix in ("jpg", "npy", "ply", "png")
    ]
    assert np.array_equal(np.load("depth/b.npy"), tiny.predict("a.png", focal_px=30).depth)


def test_a_bad_file_is_named_and_the_rest_go_on(predict, tmp_path):
    photos(tmp_path, "in/1.jpg", "in/3.jpg")
    (tmp_path / "here/in/2.jpg").write_text("not a picture")
    status, _, errors = predict("in", "--format", "npy")
    assert status == 1 and "2.jpg" in errors and len(errors.splitlines()) == 1
    assert [np.load(f"depth/{n}.npy").shape[1] for n in (1, 3)] == [20, 21]
    photos(tmp_path, "in/2.jpg")
    assert predict("in", "--format", "npy", "--skip-existing")[1].startswith("1 done, 2 skipped, 0 failed")


def test_no_photo_is_ever_overwritten(predict, cli, tmp_path):
    photos(tmp_path, "a.jpg", "album/a.jpg")
    before = [(tmp_path / "here" / name).read_bytes() for name in ("a.jpg", "album/a.jpg")]
    assert [predict("a.jpg", "--out", out)[0] for out in (".", "album")] == [1, 1]
    assert cli("demo", "--out", "a.jpg")[0] == 1
    assert [(tmp_path / "here" / name).read_bytes() for name in ("a.jpg", "album/a.jpg")] == before
    assert [predict("a.jpg", "--out", ".", "--format", "png")[0] for _ in range(2)] == [0, 0]
    assert files(tmp_path / "here") == ["a.jpg", "a.png", "album/a.jpg"]


@pytest.mark.parametrize("suffix", ["jpg", "npy", "ply"])
def test_only_results_are_replaced_also_under_a_tilde(predict, tmp_path, monkeypatch, suffix):
    monkeypatch.setenv("HOME", str(tmp_path))
    photos(tmp_path, "~draft.jpg")
    assert [predict("~draft.jpg", "--out=~", "--format", suffix)[0] for _ in range(2)] == [0, 0]
    with (own := tmp_path / f"~draft.{suffix}").open("wb") as file:
        np.save(file, np.ones((20, 20), np.float32))
    before = own.read_bytes()
    assert (
        "not a result" in predict("~draft.jpg", "--out=~", "--format", suffix)[2]
        and own.read_bytes() == before
    )


def test_results_are_never_taken_for_inputs(predict, tmp_path):
    photos(tmp_path, "in/a.jpg")
    for out in ("in", "in", "in/second"):
        assert predict("in", "--out", out, "--format", "png")[1].startswith("1 done")


def test_neither_a_missing_extra_nor_a_failed_write_stops_the_rest(predict, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    photos(tmp_path, "in/2.jpg", "in/3.jpg", "depth/2.npy/in-the-way.jpg")
    (tmp_path / "here/in/1.heic").write_bytes(b"\0\0\0\x18ftypheic")
    _, printed, errors = predict("in", "--format", "npy")
    assert printed.startswith("1 done, 0 skipped, 2 failed") and "1.heic" in errors and "2.jpg" in errors


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predcit", "Did you mean 'predict'"),
        ("predict", "Missing argument"),
        ("predict a.jpg", "No such file"),
        ("predict http://[bad/a.jpg", "Cannot read"),
        ("predict .", "no pictures"),
        ("predict a.jpg --model ift", "Did you mean ift-bilateral-kitti"),
        ("predict a.jpg --format exr", "Unknown format"),
        ("predict a.jpg --focal-px wide", "--focal-px"),
        ("predict a.jpg --intrinsics 1,2", "fx,fy,cx,cy"),
        ("predict a.jpg --device gpu", "device 'gpu'"),
        ("evaluate ift-bilateral-kitti --dataset kiti", "Did you mean kitti"),
        ("evaluate ift-bilateral-kitti --dataset kitti", "needs a split"),
        ("evaluate ift-bilateral-kitti --dataset folder --root nowhere", "is missing"),
        ("evaluate ift-bilateral-kitti --dataset rendered --pose-noise", "needs a fusion model"),
        ("train ift-kiti --out run", "Did you mean ift-kitti"),
        ("train video --out run --set stesp=3", "stesp"),
        ("train video --out run --set data.4.root=x", "no place for"),
        ("export ift-bilateral-kitti --size 640", "WIDTHxHEIGHT"),
        ("benchmark atention", "Did you mean attention"),
    ],
)
def test_a_mistake_gets_one_line(cli, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    status, _, errors = cli(*command.split())
    assert status != 0 and message in errors and len(errors.splitlines()) == 1


@pytest.mark.parametrize(
    ("module", "command", "extra"),
    [
        ("av", "predict a.mp4", "video"),
        ("accelerate", "train video --out run", "train"),
        ("onnxscript", "export ift-bilateral-kitti", "export"),
    ],
)
def test_a_missing_extra_gives_its_install_command(cli, tmp_path, monkeypatch, module, command, extra):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install ".[{extra}]"' in cli(*command.split())[2]
