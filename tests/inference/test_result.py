import numpy as np
import pytest
from PIL import Image
from plyfile import PlyData

from monodepth_zoo import DepthResult, InputError
from monodepth_zoo.data.rendered import Shot
from monodepth_zoo.data.street import Material, StreetScene

SHOT = Shot(1)


@pytest.fixture
def exact():
    return DepthResult(SHOT.depth().clip(max=100), None, True, SHOT.image(), SHOT.intrinsics, sky_depth=80)


def test_the_clouds_road_is_flat_and_its_walls_upright(exact, tmp_path):
    vertices = PlyData.read(exact.save(tmp_path / "cloud.ply"))["vertex"]
    points = np.stack([vertices[axis] for axis in "xyz"], 1)
    assert np.array_equal(points, exact.points()) and points[:, 2].max() < 80
    assert np.array_equal(vertices["green"], np.asarray(exact.image)[exact.point_mask(), 1])
    assert len(points) > 0.9 * np.count_nonzero(exact.depth < 80)
    x, y, z = (points @ SHOT.world_from_camera[:3, :3].T + SHOT.world_from_camera[:3, 3]).T
    road = (np.abs(x) < 2) & (z < 20)
    assert road.sum() > 5000 and np.abs(y[road]).max() < 1e-3
    walls = [solid for solid in StreetScene(SHOT.seed).solids if solid.material is Material.FACADE]
    fronts = np.array([min(wall.low[0], wall.high[0], key=abs) for wall in walls])
    ends, high = np.array([wall.low[2] for wall in walls]), (y < -1.6) & (np.abs(x) > 12)
    off_a_wall = np.minimum(np.abs(x[high, None] - fronts).min(1), np.abs(z[high, None] - ends).min(1))
    assert high.sum() > 1000 and off_a_wall.max() < 1e-3


def test_streaks_and_doubtful_pixels_are_left_out():
    depth = np.tile(np.interp(np.arange(600), [298, 302], [5, 20]), (200, 1)).astype(np.float32)
    assert set(DepthResult(depth).points()[:, 2]) == {5, 20}
    assert set(DepthResult(depth, confidence=(depth < 10).astype(np.float32)).points()[:, 2]) == {5}


def test_png_keeps_a_256th_and_never_wraps(tmp_path):
    depth = np.array([[1e-4, 0.123, 79.99, 255.9, 256.5, 1e6]], np.float32)
    stored = np.asarray(Image.open(DepthResult(depth).save(tmp_path / "a.png")))
    assert stored.dtype == np.uint16 and stored.min() == 1
    assert np.abs(stored / 256 - depth.clip(max=65535 / 256)).max() <= 1 / 256
    assert np.array_equal(np.load(DepthResult(depth).save(tmp_path / "new/a.NPY")), depth)


@pytest.mark.parametrize("suffix", ["jpg", "png", "ply"])
def test_files_say_when_depth_is_only_up_to_scale(exact, tmp_path, suffix):
    assert b"up to scale" in DepthResult(exact.depth).save(tmp_path / f"a.{suffix}").read_bytes()
    assert b"Depth in metres" in exact.save(tmp_path / f"a.{suffix}").read_bytes()


def test_near_is_bright(exact):
    grey = np.asarray(exact.colorize().convert("L"))
    assert grey[exact.depth < 7].min() > 180 and grey[exact.depth == 100].max() < 20
    assert DepthResult(np.ones((2, 2), np.float32)).colorize().size == (2, 2)


def test_saving_refuses_the_input_and_unknown_formats(tiny, street, tmp_path):
    street.save(photo := tmp_path / "a.jpg")
    before, result = photo.read_bytes(), tiny.predict(photo)
    for path, message in ((photo, "the input image"), (tmp_path / "a.exr", "must end in .jpg")):
        with pytest.raises(InputError, match=message):
            result.save(path)
    with pytest.raises(InputError, match="the input image"):
        next(tiny.predict_many([Image.open(photo)])).save(photo)
    assert photo.read_bytes() == before


def test_points_of_a_tall_image_follow_its_rows():
    camera = np.array([[500.0, 0, 2], [0, 500, 300], [0, 0, 1]])
    points = DepthResult(np.full((600, 5), 10, np.float32), intrinsics=camera).points()
    assert points[::5, 1] == pytest.approx((np.arange(600) - 300) / 50, abs=1e-5)


def test_a_failed_save_keeps_the_old_file(exact, tmp_path, monkeypatch):
    before = (path := exact.save(tmp_path / "out/a.npy")).read_bytes()
    monkeypatch.setattr(DepthResult, "_save_array", lambda self, path: (path.write_bytes(b"half"), 1 / 0))
    with pytest.raises(ZeroDivisionError):
        exact.save(path)
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before
