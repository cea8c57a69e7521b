import itertools
import types

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ops_support import (
    BACKENDS,
    HALF_PRECISION,
    HAS_GPU,
    KERNELS,
    Case,
    assert_all_close,
    assert_matches_reference,
    attention_case,
    normal,
    run,
)

from monodepth_zoo import ops

# batch, H, W, heads, dim, window, shift
SHAPES = [
    (2, 9, 10, 2, 8, 7, 3),
    (1, 14, 7, 1, 32, 7, 0),
    (1, 15, 23, 1, 4, 7, 6),
    (2, 3, 4, 3, 5, 7, 0),
    (1, 2, 5, 1, 16, 7, 3),
    (1, 1, 1, 1, 1, 7, 1),
    (1, 2, 3, 1, 3, 1, 0),
    (1, 5, 6, 1, 76, 4, 2),
    (1, 10, 13, 1, 36, 9, 1),
]


def attend_pixel_by_pixel(qkv, bias, window, shift):
    _, height, width, _, _, dim = qkv.shape
    pixels = list(itertools.product(range(height), range(width)))
    cell = {(y, x): ((y - shift) // window, (x - shift) // window) for y, x in pixels}
    place = {(y, x): (y - shift) % window * window + (x - shift) % window for y, x in pixels}
    outputs = []
    for pixel in pixels:
        others = [other for other in pixels if cell[other] == cell[pixel]]
        ys, xs = map(list, zip(*others, strict=True))
        scores = torch.einsum("bhd,bkhd->bhk", qkv[:, pixel[0], pixel[1], 0], qkv[:, ys, xs, 1]) / dim**0.5
        weights = (scores + bias[:, place[pixel], [place[other] for other in others]]).softmax(-1)
        outputs.append(torch.einsum("bhk,bkhd->bhd", weights, qkv[:, ys, xs, 2]).flatten(1))
    return torch.stack(outputs, 1).unflatten(1, (height, width))


@pytest.mark.parametrize("shape", [SHAPES[0], *SHAPES[3:8]], ids=str)
def test_reference_matches_the_definition(shape):
    case = attention_case(*shape).to(torch.float64)
    naive = Case(lambda qkv, bias: (attend_pixel_by_pixel(qkv, bias, *shape[-2:]),), case.tensors)
    assert_all_close(run("reference", case), run("reference", naive), 1e-12)


@pytest.mark.parametrize("backend", KERNELS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_kernel_matches_reference(backend, shape):
    assert_matches_reference(backend, attention_case(*shape))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.tuples(*(st.integers(1, high) for high in (3, 30, 30, 3, 70, 12))), st.integers(0, 11))
def test_cpu_kernel_matches_reference_on_any_shape(shape, shift):
    assert_matches_reference("cpu", attention_case(*shape, shift % shape[-1]))


@pytest.mark.parametrize(("backend", "dtype"), HALF_PRECISION)
@pytest.mark.parametrize("shape", [SHAPES[0], (1, 9, 9, 1, 68, 9, 0)], ids=str)
def test_half_precision(backend, dtype, shape):
    assert_matches_reference(backend, attention_case(*shape), dtype)


@pytest.mark.parametrize("backend", KERNELS)
def test_scores_far_from_zero_and_a_masking_bias(backend):
    case = attention_case(batch=1)
    case.tensors[1][0] += 100
    case.tensors[1][1] += torch.full((49, 49), -torch.inf).triu(1) - 200
    assert_matches_reference(backend, case)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_nan_spreads_to_its_own_window_and_head_only(backend):
    case = attention_case(batch=1)
    case.tensors[0][0, 1, 4, 1, 0, 0] = torch.nan
    expected = torch.zeros(1, 9, 10, 16, dtype=torch.bool)
    expected[0, :3, 3:, :8] = True
    assert torch.equal(run(backend, case, backward=False)[0].isnan(), expected)


def test_autocast_lowers_the_output_but_not_the_bias_gradient():
    qkv, bias = attention_case().tensors
    with torch.autocast("cpu", torch.bfloat16):
        out = ops.window_attention(qkv, bias.requires_grad_())
    out.sum().backward()
    assert (out.dtype, bias.grad.dtype) == (torch.bfloat16, torch.float32)


def test_pretrained_swin_gives_the_same_logits():
    import timm
    from timm.models.swin_transformer import SwinTransformerBlock

    device, calls = "cuda" if HAS_GPU else "cpu", []
    model = timm.create_model("swin_tiny_patch4_window7_224.ms_in1k", pretrained=True).eval().to(device)
    image = torch.nn.functional.interpolate(normal(0)(1, 3, 14, 14), size=224, mode="bicubic").to(device)

    def attend(block, x):
        calls.append(block.shift_size[0])
        attention = block.attn
        qkv = attention.qkv(x).unflatten(-1, (3, attention.num_heads, -1))
        bias = attention._get_rel_pos_bias()[0]
        return attention.proj(ops.window_attention(qkv, bias, block.window_size[0], block.shift_size[0]))

    with torch.inference_mode():
        expected = model(image)
        for block in model.modules():
            if isinstance(block, SwinTransformerBlock):
                block._attn = types.MethodType(attend, block)
        actual = model(image)
    assert len(calls) == 12 and set(calls) == {0, 3}
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            {"qkv": torch.zeros(1, 4, 4, 2, 2, 8)},
            ValueError,
            r"qkv must have shape \[batch, H, W, 3, heads, dim\]",
        ),
        ({"qkv": torch.zeros(1, 0, 4, 3, 2, 8)}, ValueError, "qkv must have shape"),
        ({"qkv": torch.zeros(1, 4, 4, 3, 2, 8, dtype=torch.int32)}, TypeError, "qkv must be float32"),
        ({"bias": torch.zeros(3, 49, 49)}, ValueError, r"bias must have shape \[2, 49, 49\]"),
        ({"bias": torch.zeros(2, 49, 49, device="meta")}, ValueError, "bias is on meta"),
        ({"bias": None}, TypeError, "bias must be a tensor"),
        ({"window": 0}, ValueError, "window must be at least 1"),
        ({"window": 7.0}, TypeError, "window must be an int"),
        ({"shift": 7}, ValueError, "shift must be from 0 to 6"),
        ({"shift": -1}, ValueError, "shift must be from 0 to 6"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        ops.window_attention(
            **{"qkv": torch.zeros(1, 4, 4, 3, 2, 8), "bias": torch.zeros(2, 49, 49), **change}
        )
