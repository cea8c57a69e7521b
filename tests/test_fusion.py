import numpy as np
import pytest
import torch
from support import TINY, randomised, relative_gap

import monodepth_zoo as zoo
from monodepth_zoo.data.rendered import Shot
from monodepth_zoo.geometry import poses
from monodepth_zoo.geometry.warping import projection
from monodepth_zoo.inference.predict import to_tensor

SIZE = (64, 160)
SHOTS = [Shot(2, frame, SIZE) for frame in (0, -1, 1, 2)]
K = SHOTS[0].intrinsics


@pytest.fixture
def model():
    model = randomised(zoo.create_model("depthmamba-fusion-kitti", adjust_poses=True, **TINY["depthmamba"]))
    model.spec = zoo.ModelSpec(SIZE, focal_px=90, depth_range=(1, 100))
    return model


def predict(model, shots, world=None):
    image, *sources = (shot.image() for shot in shots)
    matrices = [shot.world_from_camera if world is None else world @ shot.world_from_camera for shot in shots]
    return model.predict(
        image, intrinsics=[shot.intrinsics for shot in shots], sources=sources, poses=matrices
    )


def test_the_sweep_of_raw_pixels_is_best_at_the_true_depth():
    shots = [Shot(2, 0), Shot(2, -1), Shot(2, 1), Shot(2, 0, offset_m=0.54)]
    target, *sources = (to_tensor([np.array(shot.image())]).permute(0, 2, 3, 1) for shot in shots)
    motion = torch.tensor(
        np.array([poses.relative(s.world_from_camera, shots[0].world_from_camera) for s in shots[1:]])
    )
    camera, truth = torch.tensor(shots[0].intrinsics), torch.from_numpy(shots[0].depth())
    factors = torch.tensor([0.7, 0.85, 0.95, 1, 1.05, 1.15, 1.4]).view(1, -1, 1, 1)
    volumes = zoo.ops.plane_sweep(
        target, sources, projection(camera, camera, motion).float()[None], truth.clamp(max=500) * factors
    )
    counted = (truth < 40) & (volumes.seen[0] == 3).all(0)
    cost = volumes.variance[0].sum(-1)[:, counted].sqrt().mean(1)
    assert cost.diff().sign().tolist() == [-1, -1, -1, 1, 1, 1]


def test_source_order_and_the_worlds_origin_do_not_matter(model):
    depth = predict(model, SHOTS).depth
    far_away = poses.rigid(poses.rotation_about((1, 2, 3), 1.0), (5e6, -5e6, 5e6))
    assert relative_gap(predict(model, [SHOTS[i] for i in (0, 3, 1, 2)]).depth, depth).max() < 1e-3
    assert relative_gap(predict(model, SHOTS, far_away).depth, depth).max() < 1e-3
    assert relative_gap(predict(model, SHOTS[:1]).depth, depth).mean() > 1e-2


def test_without_motion_the_answer_is_the_single_views(model):
    alone = model.predict(SHOTS[0].image(), intrinsics=K)
    still = predict(model, [SHOTS[0]] * 3)
    assert relative_gap(still.depth, alone.depth).max() < 1e-5
    assert still.metric and 0 <= still.confidence.min() <= still.confidence.max() <= 1


def test_views_may_differ_in_size_and_lens(model):
    result = predict(model, [SHOTS[0], Shot(2, 0, (100, 120), offset_m=0.54)])
    assert result.depth.shape == SIZE and np.isfinite(result.depth).all()


def test_several_views_compile_to_one_graph_and_run_under_autocast(model):
    image, source = (to_tensor([np.array(shot.image())])[..., :32, :48] for shot in SHOTS[:2])
    motion = torch.tensor(poses.relative(SHOTS[1].world_from_camera, SHOTS[0].world_from_camera)).float()
    arguments = image, [source], torch.tensor(K).float().expand(1, 2, 3, 3), motion[None, None]
    with torch.no_grad():
        expected = model(*arguments)["depth"]
        compiled = torch.compile(model, fullgraph=True, backend="eager")
        torch.testing.assert_close(compiled(*arguments)["depth"], expected, rtol=1e-3, atol=0)
        with torch.autocast("cpu", torch.bfloat16):
            assert (model(*arguments)["depth"] / expected - 1).abs().mean() < 0.05


def test_matching_finds_metres_whatever_the_models_own_focal_length():
    """Untrained, the coarse branch is plain matching, so a textured wall must come out at its distance."""
    texture = torch.rand(1, 3, 64, 200)
    target, source = texture[..., :160], texture[..., 16:176]
    for focal in (200.0, 600.0):
        model = zoo.create_model("depthmamba-fusion-kitti", **{**TINY["depthmamba"], "planes": 128}).train()
        model.coarse.trust.data = torch.tensor([200.0, 0])
        camera = torch.tensor([[focal, 0, 80], [0, focal, 32], [0, 0, 1]]).expand(1, 2, 3, 3)
        motion = torch.tensor(poses.rigid(translation=(-0.5, 0, 0))).float()[None, None]
        depth = model(target, [source], camera, motion)["depth_coarse"]
        assert depth[..., 32:].median().item() == pytest.approx(focal * 0.5 / 16, rel=0.03)


TWO = [SHOTS[0].world_from_camera, SHOTS[1].world_from_camera]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"poses": None}, "sources need poses"),
        ({"intrinsics": None}, "poses need intrinsics"),
        ({"poses": TWO[:1]}, "poses needs 2"),
        ({"poses": [TWO[0], TWO[1] * np.nan]}, "poses holds NaN"),
        ({"poses": [TWO[0], TWO[1] @ np.diag([2, 2, 2, 1])]}, r"poses\[1\] is not rigid"),
        ({"poses": [TWO[0] @ np.diag([-1, 1, 1, 1]), TWO[1]]}, r"poses\[0\] is not rigid"),
        ({"poses": [TWO[0].T, TWO[1]]}, r"poses\[0\] is not rigid"),
        ({"intrinsics": [K] * 3}, "intrinsics holds 3"),
        ({"intrinsics": K * np.nan}, "intrinsics holds NaN"),
        ({"sources": [SHOTS[1].image()] * 9}, "sources holds 9"),
        ({"sources": "next.jpg"}, "sources must be a list"),
        ({"sources": [Shot(2, 1, (32, 80)).image()]}, "intrinsics for each"),
    ],
)
def test_bad_cameras_are_named(model, change, message):
    arguments = {"sources": [SHOTS[1].image()], "intrinsics": K, "poses": TWO, **change}
    with pytest.raises(zoo.InputError, match=message):
        model.predict(SHOTS[0].image(), **arguments)


def test_a_folder_with_a_pose_file_gives_what_python_gives(model, cli, tmp_path):
    ordered = [SHOTS[1], SHOTS[0], SHOTS[2]]
    (frames := tmp_path / "frames").mkdir()
    for number, shot in zip((8, 9, 10), ordered, strict=True):
        shot.image().save(frames / f"{number}.png")
    np.savetxt(tmp_path / "poses.txt", [shot.world_from_camera[:3].ravel() for shot in ordered])
    name = f"local-dir:{model.save_pretrained(tmp_path / 'model')}"
    options = "--model", name, "--out", tmp_path / "out", "--format", "npy", "--poses", tmp_path / "poses.txt"
    assert cli("predict", frames, *options, "--focal-px", K[0, 0], "--sources", "-1,1")[0] == 0
    assert relative_gap(np.load(tmp_path / "out/9.npy"), predict(model, SHOTS[:3]).depth).max() < 1e-4
    assert "poses need intrinsics" in cli("predict", frames, *options)[2]
