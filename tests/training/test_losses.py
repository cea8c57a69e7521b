import numpy as np
import pytest
import torch

from monodepth_zoo import ModelSpec
from monodepth_zoo.data.rendered import Shot, read_rendered
from monodepth_zoo.geometry.alignment import missing_turn
from monodepth_zoo.geometry.warping import pose_from_vector, projection
from monodepth_zoo.inference.predict import to_tensor
from monodepth_zoo.training import distillation, labels
from monodepth_zoo.training.corpus import Item
from monodepth_zoo.training.examples import make_example
from monodepth_zoo.training.losses import edge_loss, log_error, photometric_error, smoothness
from monodepth_zoo.training.recipe import Crop, Source, Supervised
from monodepth_zoo.training.self_supervised import reprojection_error
from monodepth_zoo.training.supervised import disturb


def example(mirror=0, zoom=1.0, seed=0):
    item = Item(read_rendered([4], (-1, 1))[0], Source(dataset="rendered", poses=True, stereo=True))
    crop = Crop(size=(128, 320), zoom=(zoom, zoom), mirror=mirror, colour=1)
    return make_example(item, crop, ModelSpec(), np.random.default_rng(seed))


@pytest.mark.parametrize(("mirror", "zoom"), [(0, 0.7), (1, 1.0), (1, 1.4)])
def test_the_photometric_loss_is_lowest_at_the_true_depth_and_pose(mirror, zoom):
    """Through the crop, zoom and mirror of training, so their cameras are checked too."""
    batch = example(mirror, zoom)
    target, *sources = batch.plain_images.unbind(1)

    def loss(scale=1.0, nudge=(0.0,) * 6):
        motion = pose_from_vector(torch.tensor([nudge])) @ batch.source_from_target
        to_sources = projection(batch.intrinsics[:, :1], batch.intrinsics[:, 1:], motion).unbind(1)
        unwarped = torch.stack([photometric_error(source, target) for source in sources]).amin(0)
        return reprojection_error(batch.depth * scale, target, sources, to_sources, unwarped, 0.85).mean()

    nudges = [
        tuple(sign * size * (axis == i) for i in range(6))
        for axis, size in enumerate([0.002, 0.002, 0.01, 0.04, 0.04, 0.1])
        for sign in (1, -1)
    ]
    assert loss() < min(loss(0.9), loss(1.1), *(loss(nudge=nudge) for nudge in nudges))
    assert batch.focal_factor.item() == pytest.approx(zoom, rel=1e-3)


@pytest.mark.parametrize("alter", [distillation.mirror, distillation.crop_shuffle, distillation.crop_resize])
def test_each_augmentation_undone_returns_the_true_depth(alter):
    shot, draws = Shot(4), torch.tensor([[0.5, 0.3, 0.8], [0.1, 0.9, 0.2]])
    truth = torch.from_numpy(shot.depth()).clamp(max=100).expand(2, 1, -1, -1)
    images = to_tensor([np.array(shot.image())] * 2)
    # Depth rides along as a channel. A perfect network would see a zoomed crop as nearer by its zoom.
    altered, undo = alter(torch.cat([images, truth], 1), draws)
    zoom = (
        (1.2 + 0.8 * draws[:, 0]).view(2, 1, 1, 1)
        if alter is distillation.crop_resize
        else torch.ones(2, 1, 1, 1)
    )
    restored, covered = undo(altered[:, 3:] / zoom)
    assert (altered[:, :3] - images).abs().mean() > 0.05
    assert (restored / truth - 1).abs()[covered].quantile(0.9) < 0.005
    assert covered.float().mean((1, 2, 3)).tolist() == pytest.approx(
        (zoom.flatten() ** -2).tolist(), abs=0.01
    )


@pytest.mark.parametrize("source", [0, 1])
def test_alignment_undoes_a_wrong_turn(source):
    batch = example(zoom=0.7)
    views, truth = batch.plain_images, batch.source_from_target[:, source]
    cameras = batch.intrinsics[:, [0, 1 + source]]
    wrong = truth @ pose_from_vector(torch.tensor([[0.01, -0.03, 0.01, 0, 0, 0]]))
    turn = missing_turn(views[:, 0], views[:, 1 + source], batch.depth, cameras, wrong, 4)
    assert (wrong @ turn - truth).abs().max() < 2e-3


def test_log_error_ignores_unknowns_caps_sky_and_frees_relative_scale():
    depth, far = torch.tensor([2.0, 4, 9, 100]).expand(2, 1, 1, 4), torch.full((2, 1, 1, 1), 100.0)
    truth = torch.tensor([1.0, 2, 0, 1e4]).expand(2, 1, 1, 4)
    error = log_error(depth, truth, torch.tensor([True, False]), far)
    torch.testing.assert_close(error[:, 0, 0], torch.tensor([[1.0, 1, 0, 0], [0, 0, 0, 0]]) * np.log(2))


def test_edge_and_smoothness_losses():
    step = torch.ones(1, 1, 32, 32)
    step[..., 16:] = 2
    known, flat = torch.ones_like(step, dtype=torch.bool), torch.zeros(1, 3, 32, 32)
    assert edge_loss(torch.ones_like(step), known) == 0 < edge_loss(step, known)
    assert (
        smoothness(step, step.expand(1, 3, 32, 32))
        < smoothness(step, flat)
        == pytest.approx(smoothness(7 * step, flat))
    )


def test_stereo_labels_agree_with_exact_depth():
    sample = read_rendered([4], size=(256, 850))[0]
    label, truth = labels.stereo_label(sample), sample.depth()
    matched, sky = (label > 0) & np.isfinite(label), np.isinf(label)
    assert matched.mean() > 0.5 and np.median(np.abs(label[matched] / truth[matched] - 1)) < 0.02
    assert sky.sum() > 0.7 * np.isinf(truth).sum() and np.isinf(truth[sky]).mean() > 0.98


def test_disturbed_poses_are_marked_unsound():
    batch = example()
    poses, present, sound = disturb(batch, Supervised())
    assert torch.equal(poses, batch.source_from_target) and present.all() and sound.all()
    poses, _, sound = disturb(batch, Supervised(noisy_poses=1))
    assert 1e-3 < (poses - batch.source_from_target).abs().max() < 0.3 and not sound.any()
    assert torch.equal(disturb(batch, Supervised(identity_poses=1))[0], torch.eye(4).expand(1, 3, 4, 4))
    assert not disturb(batch, Supervised(missing_views=1))[1].any()
