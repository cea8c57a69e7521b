"""Where the windows lie on a map."""


def window_grid(height: int, width: int, window: int, shift: int) -> tuple[int, int, int]:
    """How far the first window overhangs the map's top and left, and the windows down and across."""
    overhang = (window - shift) % window
    return overhang, (height + overhang + window - 1) // window, (width + overhang + window - 1) // window
