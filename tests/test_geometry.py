import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from monodepth_zoo.geometry import cameras, poses
from monodepth_zoo.geometry.warping import parallax, pose_from_vector, projection

angles = st.tuples(*[st.floats(-1.5, 1.5)] * 3)


@given(angles)
def test_rotations_agree_with_scipy(euler):
    expected = Rotation.from_euler("xyz", euler)
    x, y, z, w = expected.as_quat()
    from_vector = pose_from_vector(torch.tensor([[*expected.as_rotvec(), 1, 2, 3]]))[0].numpy()
    assert np.allclose(poses.rotation_from_euler(*euler), expected.as_matrix())
    assert np.allclose(poses.rotation_from_quaternion(w, x, y, z), expected.as_matrix())
    assert np.allclose(poses.euler_from_rotation(expected.as_matrix()), euler)
    assert np.allclose(from_vector, poses.rigid(expected.as_matrix(), (1, 2, 3)), atol=1e-5)


def test_resizing_and_mirroring_keep_the_middle_in_the_middle():
    camera = cameras.centred(100, (60, 80))
    assert np.allclose(cameras.resized(camera, (60, 80), (30, 40)), cameras.centred(50, (30, 40)))
    assert np.allclose(
        cameras.mirrored(cameras.pinhole(100, 90, 10, 20), 80), cameras.pinhole(100, 90, 69, 20)
    )


def test_the_nearest_point_wins_a_pixel():
    depth = cameras.rasterise(
        np.array([0.2, -0.2, 1, 5]), np.array([1, 1, 0, 0]), np.array([7.0, 3, -1, 2]), (2, 2)
    )
    assert depth.tolist() == [[0, 3], [0, 0]]


def test_parallax_of_a_stereo_pair_is_its_disparity():
    camera, motion = (
        torch.tensor(cameras.centred(100, (4, 4))),
        torch.tensor(poses.rigid(translation=(-0.5, 0, 0))),
    )
    moved = parallax(torch.full((1, 1, 4, 4), 10.0), projection(camera, camera, motion)[None, None])
    assert moved.numpy() == pytest.approx(5)
