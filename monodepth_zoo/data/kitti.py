"""KITTI raw, as its publisher lays it out: `date/drive/image_02/data/0000000005.png`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from monodepth_zoo.data.sample import DepthLoader, Sample, View, existing, image_loader, read_depth_map
from monodepth_zoo.errors import InputError
from monodepth_zoo.files import content_lines, read_text
from monodepth_zoo.geometry import cameras
from monodepth_zoo.geometry.poses import rigid, rotation_from_euler
from monodepth_zoo.inference.images import SUFFIXES

EARTH_RADIUS_M = 6378137.0
CAMERAS = {"l": 2, "r": 3}
TRUTHS = ("raw", "improved", "none")


@dataclass(frozen=True)
class Frame:
    drive: str  # As `2011_09_26/2011_09_26_drive_0001_sync`.
    index: int
    camera: int


def read_split(path: Path) -> list[Frame]:
    """A split list: `drive frame l|r` on each line."""
    frames = []
    for number, line in content_lines(path):
        fields = [field.strip("\"'") for field in re.split(r"[\s,;]+", line) if field]
        if not fields:
            continue
        if len(fields) != 3 or not fields[1].isdecimal() or fields[2].lower() not in CAMERAS:
            raise InputError(f"{path}, line {number}: expected 'drive frame l|r', but found {line!r:.120}.")
        drive = fields[0].replace("\\", "/").strip("/")
        drive = drive if "/" in drive else f"{drive[:10]}/{drive}"
        frames.append(Frame(drive, int(fields[1]), CAMERAS[fields[2].lower()]))
    return frames


def _read_calibration(path: Path, **sizes: int) -> list[np.ndarray]:
    """The named rows of a calibration file. Others, such as `calib_time`, need not be numeric."""
    rows = dict(line.partition(":")[::2] for _, line in content_lines(path))
    try:
        return [np.array(rows[key].split(), float).reshape(size) for key, size in sizes.items()]
    except (KeyError, ValueError) as error:
        raise InputError(f"{path} must hold the numeric rows {', '.join(sizes)}: {error}") from error


def _read_transform(path: Path) -> np.ndarray:
    rotation, translation = _read_calibration(path, R=9, T=3)
    return rigid(rotation.reshape(3, 3), translation)


class Calibration:
    """One colour camera on one date, after rectification."""

    def __init__(self, folder: Path, camera: int) -> None:
        self.folder = folder
        size, projection, rectification = _read_calibration(
            folder / "calib_cam_to_cam.txt",
            **{f"S_rect_0{camera}": 2, f"P_rect_0{camera}": 12, "R_rect_00": 9},
        )
        self.size = int(size[1]), int(size[0])
        self.intrinsics, offset = np.split(projection.reshape(3, 4), [3], axis=1)
        self.camera_from_reference = rigid(
            rectification.reshape(3, 3), np.linalg.solve(self.intrinsics, offset)[:, 0]
        )

    @cached_property
    def camera_from_lidar(self) -> np.ndarray:
        return self.camera_from_reference @ _read_transform(self.folder / "calib_velo_to_cam.txt")

    @cached_property
    def imu_from_camera(self) -> np.ndarray:
        return np.linalg.inv(self.camera_from_lidar @ _read_transform(self.folder / "calib_imu_to_velo.txt"))


def read_scan_depth(path: Path, calibration: Calibration, as_published: bool = False) -> np.ndarray:
    """A LiDAR scan as sparse camera depth.

    Published tables shift each point one pixel up and left, and take the LiDAR's forward coordinate,
    0.27 m more than the camera's, as its depth. `as_published` does the same.
    """
    values = np.fromfile(path, np.float32)
    if not values.size or values.size % 4:
        raise InputError(f"The scan {path} is cut off.")
    points = values.reshape(-1, 4)[:, :3].astype(np.float64)
    points = points[points[:, 0] >= 0]
    rows, columns, depths = cameras.project(
        points, calibration.intrinsics @ calibration.camera_from_lidar[:3]
    )
    if as_published:
        rows, columns, depths = np.round(rows) - 1, np.round(columns) - 1, points[:, 0]
    return cameras.rasterise(rows, columns, depths, calibration.size)


def _read_oxts(path: Path) -> np.ndarray:
    """Latitude and longitude in degrees, altitude, roll, pitch and yaw."""
    try:
        return np.array(read_text(path).split()[:6], float).reshape(6)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path} is not an OXTS record.") from error


def _world_from_imu(record: np.ndarray, origin_latitude: float) -> np.ndarray:
    """A Mercator projection that is true to scale at `origin_latitude`."""
    latitude, longitude = np.radians(record[:2])
    radius = EARTH_RADIUS_M * np.cos(np.radians(origin_latitude))
    position = radius * longitude, radius * np.log(np.tan(np.pi / 4 + latitude / 2)), record[2]
    return rigid(rotation_from_euler(*record[3:]), position)


class _Camera:
    """One camera's frames in one drive. They may have any image format, and may have been shrunk."""

    def __init__(self, root: Path, drive: str, number: int) -> None:
        self.root, self.drive, self.name = root, root / drive, f"image_0{number}"
        self.calibration = Calibration(self.drive.parent, number)
        files = (self.drive / self.name / "data").glob("*")
        self.images = {
            int(f.stem): f for f in sorted(files) if f.stem.isdecimal() and f.suffix.lower() in SUFFIXES
        }

    @cached_property
    def intrinsics(self) -> np.ndarray:
        image = image_loader(next(iter(self.images.values())))()
        return cameras.resized(
            self.calibration.intrinsics, self.calibration.size, (image.height, image.width)
        )

    @cached_property
    def _origin_latitude(self) -> float:
        return _read_oxts(min((self.drive / "oxts/data").glob("[0-9]*.txt")))[0]

    def view(self, index: int, pose: np.ndarray | None) -> View:
        load = image_loader(self.images.get(index, self.drive / self.name / f"data/{index:010d}.png"))
        return View(load, self.intrinsics, pose)

    def pose(self, index: int) -> np.ndarray:
        record = _read_oxts(existing(self.drive / f"oxts/data/{index:010d}.txt", "OXTS record"))
        return _world_from_imu(record, self._origin_latitude) @ self.calibration.imu_from_camera

    def truth(self, index: int, kind: str) -> tuple[DepthLoader | None, DepthLoader | None]:
        """Loaders of true camera depth and, for a scan, of the truth as published."""
        if kind == "none":
            return None, None
        scan = self.drive / f"velodyne_points/data/{index:010d}.bin"
        if kind == "raw" and scan.is_file():
            load = partial(read_scan_depth, scan, self.calibration)
            return load, partial(load, as_published=True)
        name = f"proj_depth/{'velodyne_raw' if kind == 'raw' else 'groundtruth'}/{self.name}/{index:010d}.png"
        # The depth benchmark's archives unpack to train/ and val/; people also merge them into the drives.
        for folder in (
            self.drive,
            self.root / "train" / self.drive.name,
            self.root / "val" / self.drive.name,
        ):
            if (folder / name).is_file():
                return partial(read_depth_map, folder / name, 256), None
        raise InputError(f"The {kind} truth {scan if kind == 'raw' else self.drive / name} is missing.")


def read_kitti(
    root: Path,
    split: Path,
    *,
    truth: str = "raw",
    neighbours: Sequence[int] = (),
    poses: bool = False,
    stereo: bool = False,
) -> list[Sample]:
    """The frames of a split list.

    Args:
        truth: `raw` (scans, or their projections), `improved` or `none`.
        neighbours: Frame offsets to add as neighbours, such as (-1, 1).
        poses: Pose every view by the OXTS records.
        stereo: Add the other camera as the partner, for the frames that have its image.
    """
    opened: dict[tuple[str, int], _Camera] = {}

    def camera_of(drive: str, number: int) -> _Camera:
        if (drive, number) not in opened:
            opened[drive, number] = _Camera(root, drive, number)
        return opened[drive, number]

    samples = []
    for frame in read_split(split):
        camera = camera_of(frame.drive, frame.camera)
        indices = [frame.index + offset for offset in (0, *neighbours)]
        pose = camera.pose(frame.index) if poses else np.eye(4)
        view = camera.view(frame.index, pose)
        others = tuple(camera.view(index, camera.pose(index) if poses else None) for index in indices[1:])
        partner = None
        if stereo and frame.index in (other := camera_of(frame.drive, 5 - frame.camera)).images:
            reference_from_other = np.linalg.inv(other.calibration.camera_from_reference)
            partner = other.view(
                frame.index, pose @ camera.calibration.camera_from_reference @ reference_from_other
            )
        depth, published = camera.truth(frame.index, truth)
        name = f"{frame.drive}/{camera.name}/{frame.index:010d}"
        samples.append(
            Sample(name, view, depth, published_depth=published, neighbours=others, partner=partner)
        )
    return samples
