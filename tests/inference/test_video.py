import av
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from support import relative_gap, write_clip

from monodepth_zoo import DepthResult, InputError
from monodepth_zoo.data.frames import read_frames
from monodepth_zoo.data.rendered import Shot
from monodepth_zoo.inference.steady import steadied

TIMES_MS = [0, 40, 200, 240, 700]


@pytest.fixture
def frames():
    return [Shot(1, frame, (45, 151)).image() for frame in range(len(TIMES_MS))]


def decoded(path):
    with av.open(str(path)) as container:
        return [
            (frame.time, np.asarray(frame.to_image().convert("L"), float))
            for frame in container.decode(video=0)
        ]


def test_a_video_keeps_its_timing_and_is_turned_upright(tiny, frames, tmp_path):
    clip = write_clip(
        tmp_path / "in.mp4", [frame.rotate(90, expand=True) for frame in frames], TIMES_MS, rotation=-90
    )
    first = next(tiny.predict_video(clip))
    assert np.abs(np.asarray(first.image, int) - np.asarray(frames[0])).mean() < 4
    times, pictures = zip(*decoded(tiny.save_video(clip, tmp_path / "out.mp4")), strict=True)
    assert times == pytest.approx([time / 1000 for time in TIMES_MS]) and pictures[0].shape == (46, 152)
    assert b"up to scale" in (tmp_path / "out.mp4").read_bytes()


def test_one_colour_range_holds_throughout(tiny, tmp_path, monkeypatch):
    """A scene that is all near stays bright, and one that is all far stays dark."""
    monkeypatch.setattr(tiny, "forward", lambda images: {"depth": 2 + 50 * images[:, :1]})
    clip = write_clip(
        tmp_path / "in.mp4", [Image.new("RGB", (64, 32), colour) for colour in ["black"] * 6 + ["white"] * 6]
    )
    greys = [picture.mean() for _, picture in decoded(tiny.save_video(clip, tmp_path / "out.mp4"))]
    assert min(greys[:6]) > 200 and max(greys[6:]) < 30


def test_steadying_damps_flicker_and_leaves_no_trail():
    rng, truths = np.random.default_rng(0), np.full((20, 96, 200), 20, np.float32)
    for time, truth in enumerate(truths):
        truth[30:60, 8 * time : 8 * time + 30] = 8
    flickering = truths * np.exp(rng.normal(0, 0.05, (20, 1, 1))).astype(np.float32)
    steady = np.array([result.depth for result in steadied(map(DepthResult, flickering))])
    before, after = (np.abs(np.diff(np.log(depth[:, 80, 100]))).mean() for depth in (flickering, steady))
    assert after < 0.4 * before
    assert relative_gap(steady / steady[:, 80:81, 100:101], truths / 20).max() < 0.01


def flicker(pictures):
    """The mean absolute second difference over time of the brightness of 3×10 regions."""
    return (
        F.adaptive_avg_pool2d(torch.tensor(np.array(pictures, float)), (3, 10)).diff(n=2, dim=0).abs().mean()
    )


def test_a_drive_flickers_half_as_much_as_frames_coloured_alone_and_stays_true(ift, tmp_path):
    shots = [Shot(7, frame, traffic=True) for frame in range(24)]
    clip, focal_px = (
        write_clip(tmp_path / "in.mp4", [shot.image() for shot in shots]),
        shots[0].intrinsics[0, 0],
    )
    steady = list(ift.predict_video(clip, focal_px=focal_px))
    alone = [ift.predict(result.image, focal_px=focal_px) for result in steady]
    written = decoded(ift.save_video(clip, tmp_path / "out.mp4", focal_px=focal_px))
    before, after = flicker([r.colorize().convert("L") for r in alone]), flicker([p for _, p in written])
    truths = np.array([shot.depth() for shot in shots])
    errors = [
        relative_gap(np.array([r.depth for r in rs]), truths)[truths < 80].mean() for rs in (alone, steady)
    ]
    print(f"flicker {before:.2f} to {after:.2f}, AbsRel {errors[0]:.3f} to {errors[1]:.3f}")
    assert after <= before / 2 and errors[1] < errors[0] + 0.01


def test_the_command_writes_frames_and_resumes(cli, tiny, frames, tmp_path):
    clip, out = write_clip(tmp_path / "drive.mov", frames, TIMES_MS), tmp_path / "out"
    command = (
        "predict",
        clip,
        "--model",
        f"local-dir:{tiny.save_pretrained(tmp_path / 'm')}",
        "--out",
        out,
        "--format",
        "jpg,npy",
    )
    assert cli(*command)[0] == 0 and len(decoded(out / "drive.mp4")) == 5
    assert np.load(out / "drive.npy-frames/000004.npy").shape == (45, 151)
    assert np.loadtxt(out / "drive.npy-frames/times.txt") * 1000 == pytest.approx(TIMES_MS)
    assert "0 done, 1 skipped" in cli(*command, "--skip-existing")[1]
    write_clip(clip, frames[:2])
    assert cli(*command)[0] == 0 and len(list((out / "drive.npy-frames").glob("*.npy"))) == 2
    clip.write_bytes(b"damaged")
    assert cli(*command)[0] == 1 and len(list((out / "drive.npy-frames").iterdir())) == 3


def test_bad_videos_are_named_and_nothing_is_lost(tiny, frames, tmp_path):
    clip, other = write_clip(tmp_path / "a.mp4", frames * 4), write_clip(tmp_path / "b.mp4", frames)
    for out, message in ((clip, "the input video"), (other, "not a depth video")):
        with pytest.raises(InputError, match=message):
            tiny.save_video(clip, out)
    whole = clip.read_bytes()
    for content in (b"", whole[: len(whole) // 2], b"ffconcat version 1.0\nfile b.mp4\n"):
        clip.write_bytes(content)
        with pytest.raises(InputError, match=r"a\.mp4"):
            tiny.save_video(clip, tmp_path / "out.mp4")
    assert len(decoded(other)) == 5 and not (tmp_path / "out.mp4").exists()


def test_training_reads_a_video_at_ten_frames_a_second(frames, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", frames * 3, [round(n * 1000 / 30) for n in range(15)])
    assert [sample.name for sample in read_frames(clip, (-1, 1))] == [
        "0000003.jpg",
        "0000006.jpg",
        "0000009.jpg",
    ]
