import shutil

import numpy as np
import pytest
from PIL import Image

from monodepth_zoo import InputError
from monodepth_zoo.data.kitti import Frame, read_kitti, read_split
from monodepth_zoo.geometry.poses import relative

DRIVE_1, DRIVE_9 = (f"2011_09_26/2011_09_26_drive_000{n}_sync" for n in (1, 9))


@pytest.fixture
def read(data, tmp_path):
    def one(line, root=data / "kitti", **options):
        (split := tmp_path / "split.txt").write_text(line)
        return read_kitti(root, split, **options)[0]

    return one


def test_known_answer_of_the_raw_truth(read):
    truth = read(f"{DRIVE_9} 4 l").published_depth()
    assert (np.count_nonzero(truth), round(float(truth[truth > 0].mean()), 3)) == (18243, 16.107)


def test_known_answer_of_the_motion(read):
    sample = read(f"{DRIVE_9} 4 l", neighbours=(2,), poses=True)
    motion = relative(sample.neighbours[0].world_from_camera, sample.view.world_from_camera)
    assert motion[:3, 3].round(3).tolist() == [-0.021, -0.008, -2.241]


def test_camera_depth_matches_the_improved_truth(read):
    raw, improved = (read(f"{DRIVE_1} 5 l", truth=truth).depth() for truth in ("raw", "improved"))
    both = (raw > 0) & (improved > 0)
    # The LiDAR's forward coordinate, which published tables use, would be 0.27 m further off.
    assert both.sum() > 5000 and abs(np.median(raw[both] - improved[both])) < 0.1


def test_the_stereo_partner_stands_to_the_right(read):
    sample = read(f"{DRIVE_1} 4 l", stereo=True)
    offset = relative(sample.view.world_from_camera, sample.partner.world_from_camera)[:3, 3]
    assert offset == pytest.approx([0.533, 0, 0], abs=0.005)


def test_shrunk_frames_of_another_format_get_scaled_intrinsics(read, data, tmp_path):
    original = read(f"{DRIVE_1} 5 l")
    (folder := tmp_path / DRIVE_1 / "image_02/data").mkdir(parents=True)
    shutil.copy(data / "kitti/2011_09_26/calib_cam_to_cam.txt", tmp_path / "2011_09_26")
    original.view.load().resize((414, 125), Image.Resampling.BOX).save(folder / "0000000005.webp")
    intrinsics = read(f"{DRIVE_1} 5 l", tmp_path, truth="none").view.intrinsics
    assert intrinsics[0] == pytest.approx([721.5377 / 3, 0, (609.5593 + 0.5) / 3 - 0.5])


@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        (f"{DRIVE_9} 5 l", {}, "image .*0000000005.png is missing"),
        (f"{DRIVE_9} 6 l", {}, "raw truth .*0000000006.bin is missing"),
        (f"{DRIVE_9} 4 l", {"truth": "improved"}, "improved truth"),
        (f"{DRIVE_9} 4 l", {"neighbours": (1,)}, "0000000005.png is missing"),
        ("2011_10_03/x 0 l", {}, "calib_cam_to_cam.txt"),
    ],
)
def test_a_missing_file_is_an_error(read, line, options, message):
    with pytest.raises(InputError, match=message):
        read(line, **options)


@pytest.mark.parametrize(
    "text",
    [
        f"{DRIVE_9} 4 l",
        f"\ufeff# frames\r\n\r\n{DRIVE_9}\t0000000004\tL  \r\n",
        f'"{DRIVE_9}/",4,l\n,,\n',
        DRIVE_9.replace("/", "\\") + " 4 l",
        DRIVE_9[11:] + " 4 l",
    ],
)
def test_split_lists_as_people_write_them(tmp_path, text):
    (split := tmp_path / "split.txt").write_bytes(text.encode())
    assert read_split(split) == [Frame(DRIVE_9, 4, 2)]


def test_a_bad_split_line_is_named(tmp_path):
    (split := tmp_path / "split.txt").write_text(f"{DRIVE_9} 4 l\n{DRIVE_9} l\n")
    with pytest.raises(InputError, match="line 2"):
        read_split(split)
