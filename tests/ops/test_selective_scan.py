import pytest
import torch
import torch.nn.functional as F
from ops_support import (
    HALF_PRECISION,
    HAS_GPU,
    KERNELS,
    Case,
    assert_all_close,
    assert_matches_reference,
    run,
    scan_case,
)

from monodepth_zoo import ops

# batch, H, W, channels, states
SHAPES = [(1, 5, 9, 64, 1), (2, 5, 7, 5, 3), (1, 1, 1, 5, 3), (1, 7, 2, 3, 16)]


def scan_with_mambapy(x, dt, A, B, C, D):
    from mambapy.mamba import MambaBlock

    _, height, width, _ = x.shape
    rows = torch.arange(height * width)
    columns = rows.view(height, width).T.flatten()
    out = D * x.flatten(1, 2)
    for direction, order in enumerate([rows, columns, rows.flip(0), columns.flip(0)]):
        steps, inputs, outputs = (tensor.flatten(1, 2)[:, order, direction] for tensor in (dt, B, C))
        sequence = x.flatten(1, 2)[:, order]
        y = MambaBlock.selective_scan(None, sequence, F.softplus(steps), A[direction], inputs, outputs, 0 * D)
        out = out + y[:, order.argsort()]
    return (out.view_as(x),)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("shape", [SHAPES[0], SHAPES[1], SHAPES[3]], ids=str)
def test_agrees_with_mambapy(backend, shape):
    case = scan_case(*shape)
    assert_all_close(run(backend, case), run("reference", Case(scan_with_mambapy, case.tensors)))


@pytest.mark.parametrize("backend", KERNELS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_kernel_matches_reference(backend, shape):
    assert_matches_reference(backend, scan_case(*shape))


@pytest.mark.parametrize("shape", [(2, 9, 15, 160, 1), (1, 8, 16, 48, 2), (1, 1, 65, 7, 1)], ids=str)
def test_cpu_directions_cross_in_the_middle_of_any_map(shape):
    assert_matches_reference("cpu", scan_case(*shape))


@pytest.mark.parametrize(("backend", "dtype"), HALF_PRECISION)
def test_half_precision(backend, dtype):
    assert_matches_reference(backend, scan_case(1, 3, 5, 5, 3), dtype)


@pytest.mark.parametrize("backend", KERNELS)
def test_stays_accurate_over_a_large_map_with_long_memory(backend):
    case = scan_case(1, 88, 304, 1, 1)
    case.tensors[1] -= 6  # Steps near 1e-4: a pixel is remembered for thousands more.
    case.tensors[5] *= 0  # The skip connection would hide errors.
    # The interpreter is spared the backward pass, which carries its state with the same two kernels.
    assert_matches_reference(backend, case, backward=backend == "cpu" or HAS_GPU)


@pytest.mark.parametrize("backend", KERNELS)
def test_extreme_steps(backend):
    case = scan_case(1, 4, 6, 5, 3)
    case.tensors[1] *= torch.tensor([1.0, 30, -30, 1, 1])
    assert_matches_reference(backend, case)


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("x", (2, 3, 8), "x must have shape"),
        ("dt", (1, 2, 3, 8), r"dt must have shape \[1, 2, 3, 4, 8\]"),
        ("A", (8, 2), "A must have shape"),
        ("A", (4, 8, 17), "A must have from 1 to 16 states"),
        ("B", (1, 2, 3, 4, 1), "B must have shape"),
        ("C", (1, 3, 2, 4, 2), "C must have shape"),
        ("D", (4, 8), "D must have shape"),
    ],
)
def test_bad_arguments_are_named(name, shape, message):
    arguments = dict(zip(["x", "dt", "A", "B", "C", "D"], scan_case(1, 2, 3, 8, 2).tensors, strict=True))
    with pytest.raises(ValueError, match=message):
        ops.selective_scan(**{**arguments, name: torch.zeros(shape)})
