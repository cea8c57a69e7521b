import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from support import TINY, randomised

import monodepth_zoo as zoo
from monodepth_zoo.data.datasets import Selection, read_samples
from monodepth_zoo.data.rendered import read_rendered
from monodepth_zoo.evaluation import pose_noise
from monodepth_zoo.evaluation.evaluate import evaluate
from monodepth_zoo.evaluation.metrics import depth_metrics
from monodepth_zoo.evaluation.protocols import PROTOCOLS, default_protocol
from monodepth_zoo.geometry import poses


class Constant(zoo.DepthModel):
    def __init__(self):
        super().__init__()
        self.metres, self.seen = torch.nn.Parameter(torch.tensor(10.0)), []

    def forward(self, images):
        self.seen.append(images.shape[2:])
        return {"depth": self.metres.expand_as(images[:, :1])}


def test_metrics_of_two_pixels_by_hand():
    ln2 = np.log(2)
    assert depth_metrics(np.array([1.0, 4]), np.array([2.0, 4])) == pytest.approx(
        {
            "abs_rel": 0.25, "sq_rel": 0.25, "rmse": 0.5**0.5, "rmse_log": ln2 / 2**0.5,
            "log10": np.log10(2) / 2, "silog": 50 * ln2, "delta1": 0.5, "delta2": 0.5, "delta3": 0.5,
        }
    )  # fmt: skip


@pytest.mark.parametrize(
    ("name", "size", "box"),
    [("kitti", (375, 1242), (153, 371, 44, 1197)), ("nyu", (480, 640), (44, 471, 40, 601))],
)
def test_crops(name, size, box):
    rows, columns = np.nonzero(PROTOCOLS[name].mask(np.ones(size)))
    assert (rows.min(), rows.max() + 1, columns.min(), columns.max() + 1) == box


def test_scaling_comes_before_clamping():
    truth = np.array([[10, 20, 40, 0, 90]], np.float32)
    scores = replace(PROTOCOLS["kitti"], crop=(0, 1, 0, 1)).score(
        np.array([[1, 2, 100, 5, 5]], np.float32), truth, True
    )
    assert scores["abs_rel"] == pytest.approx(1 / 3)


def test_confidence_splits_the_error():
    truth, depth = np.full((1, 4), 10, np.float32), np.array([[10, 15, 11, 20]], np.float32)
    scores = PROTOCOLS["plain"].score(depth, truth, False, np.array([[0.9, 0.2, 0.8, 0]], np.float32))
    assert (scores["abs_rel_confident"], scores["abs_rel_unconfident"]) == pytest.approx((0.05, 0.75))


def test_known_answer_of_a_constant_depth(data):
    samples = read_samples(Selection(dataset="kitti", root="kitti", split="splits/val.txt"), data)
    report = evaluate(Constant(), samples, PROTOCOLS["kitti"])
    assert (report.frames, round(report.scores["abs_rel"], 4)) == (32, 0.4378)


def test_magnets_protocol_cuts_the_bottom_middle():
    sample, model = read_rendered([0], size=(375, 1242))[0], Constant()
    truth = np.zeros((375, 1242), np.float32)
    truth[23 + 143, 13 + 43] = 10  # The first pixel of Garg's crop in the window.
    truth[23 + 142, 13 + 43] = truth[23 + 143, 13 + 42] = 50
    report = evaluate(
        model, [replace(sample, depth=lambda: truth)], default_protocol("kitti", "improved", True)
    )
    assert model.seen == [(184, 624)] and report.scores["abs_rel"] < 0.02


def test_a_sample_without_truth_is_an_error():
    with_truth, bare = read_rendered([0, 1], size=(32, 64))
    with pytest.raises(zoo.InputError, match="1 of 2 samples"):
        evaluate(Constant(), [with_truth, replace(bare, depth=None)], PROTOCOLS["plain"])


def test_each_noise_level_disturbs_as_much_as_it_says():
    sample = read_rendered([0], (1,))[0]

    def motion(sample):
        return poses.relative(sample.neighbours[0].world_from_camera, sample.view.world_from_camera)

    clean = motion(sample)
    noisy = {
        k: motion(pose_noise.with_noise(sample, v, np.random.default_rng(0)))
        for k, v in pose_noise.LEVELS.items()
    }
    assert np.allclose(noisy["0.0%"], clean) and np.allclose(noisy["identity"], np.eye(4))
    assert np.abs(noisy["5.0%"][:3, 3] / clean[:3, 3] - 1) == pytest.approx(0.05)
    assert np.degrees(np.arccos((np.trace(noisy["5°"][:3, :3] @ clean[:3, :3].T) - 1) / 2)) == pytest.approx(
        5
    )


def test_the_noisy_pose_command(cli, tmp_path):
    model = randomised(zoo.create_model("depthmamba-fusion-kitti", **TINY["depthmamba"]))
    model.spec = zoo.ModelSpec((48, 160), focal_px=93)
    command = (
        "evaluate",
        f"local-dir:{model.save_pretrained(tmp_path / 'm')}",
        "--dataset",
        "rendered",
        "--split",
        "0-0",
        "--json",
    )
    report = json.loads(cli(*command, "--pose-noise", "--plot", tmp_path / "plot.png")[1])
    levels = {level["noise"]: level["abs_rel"] for level in report["levels"]}
    assert len(levels) == 8 and levels["0.0%"] == pytest.approx(
        json.loads(cli(*command)[1])["abs_rel"], rel=1e-4
    )
    assert levels["identity"] == pytest.approx(
        json.loads(cli(*command, "--no-sources")[1])["abs_rel"], rel=1e-4
    )
    assert Image.open(tmp_path / "plot.png").width > 500
