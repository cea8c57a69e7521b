"""What a network expects of its input, and what its output means."""

import math
from dataclasses import dataclass

from monodepth_zoo.errors import InputError

MAX_INPUT_PIXELS = 2_500_000
# With a known focal length, the input's area may stray this far from that of `input_size`.
AREA_RANGE = (0.4, 2.0)


@dataclass(frozen=True)
class ModelSpec:
    """Preprocessing and output range of a network, as data.

    Attributes:
        input_size: (height, width) that it was trained for. Other shapes get the same area.
        size_multiple: Input sides are rounded to a multiple of this.
        focal_px: The focal length, at the network's input, at which its output is true.
        depth_range: Nearest and farthest output. Sky is at the far end.
        metric: Whether the output is in metres, or only up to scale.
    """

    input_size: tuple[int, int] = (192, 640)
    size_multiple: int = 8
    focal_px: float = 371.0
    depth_range: tuple[float, float] = (0.5, 100.0)
    metric: bool = True

    def __post_init__(self) -> None:
        (height, width), (near, far) = self.input_size, self.depth_range
        object.__setattr__(self, "input_size", (height, width))
        object.__setattr__(self, "depth_range", (near, far))
        whole = all(type(number) is int for number in (height, width, self.size_multiple))
        if not (
            whole and 1 <= self.size_multiple <= min(64, height, width) and height * width <= MAX_INPUT_PIXELS
        ):
            raise InputError(
                f"input_size must be whole numbers with at most {MAX_INPUT_PIXELS:,} pixels, "
                "and size_multiple from 1 to 64."
            )
        if not (0 < near < far < 1e5 and 1 <= self.focal_px < 1e5 and isinstance(self.metric, bool)):
            raise InputError("depth_range must be positive and rising, focal_px positive, and metric a bool.")

    @property
    def sky_depth(self) -> float:
        """Output beyond this is sky, or too far to tell from it."""
        return 0.8 * self.depth_range[1]

    def scale_for(self, size: tuple[int, int], focal_px: float | None) -> float:
        """The factor by which an image of `size` is resized for the network.

        A known focal length is brought to the network's own, so that things look as large as they did
        in training. Without one, the image gets the area of `input_size`.
        """
        same_area = math.sqrt(math.prod(self.input_size) / math.prod(size))
        if focal_px is None:
            return same_area
        low, high = (same_area * math.sqrt(area) for area in AREA_RANGE)
        return min(max(self.focal_px / focal_px, low), high)

    def size_for(self, size: tuple[int, int], focal_px: float | None) -> tuple[int, int]:
        """The network's input size for an image: its aspect ratio, to the nearest `size_multiple`."""
        scale, step = self.scale_for(size, focal_px), self.size_multiple
        height, width = (max(1, round(side * scale / step)) * step for side in size)
        return height, width
