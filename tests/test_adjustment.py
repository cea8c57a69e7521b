"""Bundle adjustment on rendered drives, whose true poses are known."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from monodepth_zoo.data.rendered import Shot
from monodepth_zoo.geometry.adjustment import adjusted_poses
from monodepth_zoo.geometry.poses import relative
from monodepth_zoo.geometry.warping import pose_from_vector
from monodepth_zoo.inference.predict import to_tensor

# For each of two sources: about half a degree, and a direction of travel that is two degrees off.
ERRORS = pose_from_vector(
    torch.tensor([[0.004, -0.007, 0.003, 0.05, -0.02, 0], [-0.006, 0.005, 0, -0.05, 0.02, 0]])
)


@pytest.fixture(scope="module", params=[1, 5])
def drive(request):
    """Three frames with traffic, a guess at depth that is up to 25% off, the cameras and the true poses."""
    shot = Shot(request.param, traffic=True)
    shots = [shot, replace(shot, frame=-2), replace(shot, frame=2)]
    target, *sources = (to_tensor([np.array(each.image())]) for each in shots)
    wrong = torch.linspace(0.8, 1.25, 192)[:, None]
    depth = (torch.from_numpy(shot.depth()).clamp(max=100) * wrong)[None, None]
    truth = np.array([relative(each.world_from_camera, shot.world_from_camera) for each in shots[1:]])
    cameras = torch.tensor(shot.intrinsics).float().expand(1, 3, 3, 3)
    return target, sources, depth, cameras, torch.tensor(truth).float()[None]


def gaps(poses, truth):
    """The largest error of a rotation's entries, and of a translation's in metres."""
    error = (poses - truth).abs()
    return error[..., :3, :3].max().item(), error[..., :3, 3].max().item()


def test_small_errors_are_mended_despite_wrong_depth_and_exposure(drive):
    target, sources, depth, cameras, truth = drive
    mended = adjusted_poses(target, [0.9 * each + 0.1 for each in sources], depth, cameras, truth @ ERRORS)
    turn, shift = gaps(mended, truth)
    assert turn < 0.002 and shift < 0.025
    assert mended[..., :3, 3].norm(dim=2).sum() == pytest.approx(
        (truth @ ERRORS)[..., :3, 3].norm(dim=2).sum()
    )


def test_right_poses_stay_right(drive):
    turn, shift = gaps(adjusted_poses(*drive), drive[-1])
    assert turn < 0.001 and shift < 0.015


def test_blank_pictures_change_nothing(drive):
    target, _, depth, cameras, truth = drive
    blank = torch.ones_like(target)
    assert max(gaps(adjusted_poses(blank, [blank, blank], depth, cameras, truth), truth)) < 1e-5


def test_an_absent_source_and_the_rest_of_the_batch_have_no_say(drive):
    target, sources, depth, cameras, truth = drive
    given = truth @ ERRORS
    alone = adjusted_poses(target, sources[:1], depth, cameras[:, :2], given[:, :1])
    target, *sources, depth, cameras = (torch.cat([x, x]) for x in (target, *sources, depth, cameras))
    absent = given * torch.tensor([1, 0]).view(2, 1, 1)
    both = adjusted_poses(target, sources, depth, cameras, torch.cat([absent, given]))
    assert max(gaps(both[:1, :1], alone)) < 1e-4 and not both[0, 1].any()
