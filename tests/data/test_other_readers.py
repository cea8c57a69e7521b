import json

import h5py
import numpy as np
import pytest
import scipy.io
from PIL import Image

from monodepth_zoo import InputError
from monodepth_zoo.data.datasets import Selection, read_samples
from monodepth_zoo.data.pose_files import read_poses
from monodepth_zoo.data.rendered import Shot
from monodepth_zoo.geometry import cameras, poses


def test_ddads_road_lies_under_all_six_cameras(data):
    samples = read_samples(Selection(dataset="ddad", root="ddad", split="1", neighbours=(-1, 1)), data)
    assert len(samples) == 6
    for sample in samples:
        depth = sample.depth()
        rows, columns = np.nonzero((depth > 0) & (depth < 20))
        points = cameras.rays(sample.view.intrinsics, rows, columns) * depth[rows, columns, None]
        up = points @ sample.view.world_from_camera[2, :3]
        assert depth.shape == (1216, 1936) and -2.3 < np.percentile(up, 10) < -1.2
    front = samples[0]
    before, after = (
        poses.relative(front.view.world_from_camera, v.world_from_camera)[2, 3] for v in front.neighbours
    )
    assert before < -0.3 and after > 0.3


def test_ddad_joins_by_key_not_by_order(data, tmp_path):
    (scene_file,) = (data / "ddad/scene_02").glob("scene_*.json")
    scene = json.loads(scene_file.read_text())
    scene["data"].reverse()
    for name in ("rgb", "point_cloud", "calibration"):
        (tmp_path / name).symlink_to(scene_file.parent / name)
    (tmp_path / "scene.json").write_text(json.dumps(scene))
    (tmp_path / "ddad.json").write_text(json.dumps({"scene_splits": {"1": {"filenames": ["scene.json"]}}}))
    ours, theirs = (
        read_samples(Selection(dataset="ddad", root=str(r), cameras=("camera_05",)))
        for r in (tmp_path, data / "ddad")
    )
    assert len(ours) == 3 and np.array_equal(ours[0].depth(), theirs[0].depth())


def test_nyu_in_its_publishers_format(tmp_path):
    rng = np.random.default_rng(0)
    images, depths = rng.integers(0, 255, (3, 3, 64, 48), np.uint8), rng.random((3, 64, 48), np.float32)
    with h5py.File(tmp_path / "nyu_depth_v2_labeled.mat", "w") as file:
        file["images"], file["depths"] = images, depths
    scipy.io.savemat(tmp_path / "splits.mat", {"testNdxs": [[1], [3]], "trainNdxs": [[2]]})
    _, third = read_samples(Selection(dataset="nyu", root=str(tmp_path)))
    assert (
        third.view.load().getpixel((60, 5)) == tuple(images[2, :, 60, 5])
        and third.depth()[5, 60] == depths[2, 60, 5]
    )


def test_make3d_in_its_publishers_format(tmp_path):
    for folder in ("Test134", "Gridlaserdata"):
        (tmp_path / folder).mkdir()
    grid = np.zeros((55, 305, 4))
    grid[..., 3] = np.arange(55)[:, None]
    Image.new("RGB", (1704, 2272)).save(tmp_path / "Test134/img-a.1.jpg")
    scipy.io.savemat(tmp_path / "Gridlaserdata/depth_sph_corr-a.1.mat", {"Position3DGrid": grid})
    selection = Selection(dataset="make3d", root=str(tmp_path))
    (sample,) = read_samples(selection)
    assert sample.view.load().size == (1704, 852) and sample.depth()[:, 0].tolist() == list(range(17, 38))
    Image.new("RGB", (8, 8)).save(tmp_path / "Test134/img-b.jpg")
    with pytest.raises(InputError, match="depth_sph_corr-b.mat is missing"):
        read_samples(selection)


@pytest.mark.parametrize(
    "text",
    [
        "0 0 1 1.5 0 1 0 2 -1 0 0 3",
        "\ufeff0,0,1,1.5,0,1,0,2,-1,0,0,3\r\n\r\n",
        "0;0;1;1,5;0;1;0;2;-1;0;0;3",
        "0, 0, 1, 1.5, 0, 1, 0, 2, -1, 0, 0, 3, 0, 0, 0, 1",
        "# timestamp tx ty tz qx qy qz qw\n1305031102.17 1.5 2 3 0 0.7071 0 0.7071",
        "time,x,y,z,qx,qy,qz,qw\n0.1,1.5,2,3,0,0.7071,0,0.7071",
    ],
)
def test_pose_files_as_people_write_them(tmp_path, text):
    (path := tmp_path / "poses.txt").write_bytes(text.encode())
    (pose,) = read_poses(path)
    assert np.allclose(pose, poses.rigid(poses.rotation_about((0, 1, 0), np.pi / 2), (1.5, 2, 3)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 3", "found 3 numbers"),
        ("0 1 2 3 0 0 0 nan", "NaN"),
        ("0 1 2 3 4 5 6 7", "quaternion"),
        ("2 0 0 0 0 2 0 0 0 0 2 0", "not a rotation"),
        ("time x y z qw qx qy qz\n0 0 0 0 1 0 0 0", "could not convert"),
    ],
)
def test_bad_poses_are_named(tmp_path, text, message):
    (path := tmp_path / "poses.txt").write_text(text)
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        read_poses(path)


def test_rendered_scenes_are_seeded():
    first, other = (np.asarray(Shot(seed, size=(32, 64)).image()) for seed in (5, 6))
    again = Shot(5, size=(32, 64), offset_m=1e-12).image()  # Past the cache.
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert np.isinf(Shot(5).depth()[0]).any() and Shot(5).depth()[-1, 320] == pytest.approx(6, abs=0.5)
