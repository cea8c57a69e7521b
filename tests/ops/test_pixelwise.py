"""The fused inference layers against their references."""

from unittest import mock

import pytest
import torch
from ops_support import assert_all_close, poisoned_buffers
from torch import nn

from monodepth_zoo import ops
from monodepth_zoo.ops.pixelwise import bilateral_join, mlp, reference

SHAPES = [(1, 7, 7), (2, 13, 37), (1, 61, 83)]


def fused_and_plain(function):
    with torch.no_grad():
        with poisoned_buffers(), mock.patch.multiple(reference, mlp=None, bilateral_join=None):
            fused = function()
        with ops.use_backend("reference"):
            return [fused], [function()]


@pytest.mark.parametrize("pixels", SHAPES)
@pytest.mark.parametrize("widths", [(4, 12), (20, 44, 20), (192, 384, 192)])
@pytest.mark.parametrize("extras", [False, True])
def test_mlp_matches_its_reference(pixels, widths, extras):
    x, residual = 5 * torch.randn(*pixels, widths[0]) + 3, torch.randn(*pixels, widths[-1])
    layers, norm = list(map(nn.Linear, widths, widths[1:])), nn.LayerNorm(widths[0])
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    options = {"norm": norm, "residual": residual.transpose(1, 2)} if extras else {}
    x = x.transpose(1, 2)
    assert_all_close(*fused_and_plain(lambda: mlp(x, *layers, **options)))


@pytest.mark.parametrize("pixels", SHAPES)
@pytest.mark.parametrize("scale", [0.1, 200])
def test_the_join_matches_its_reference(pixels, scale):
    high, low, layer = scale * torch.randn(*pixels, 24), torch.randn(*pixels, 20), nn.Linear(20, 24)
    assert_all_close(*fused_and_plain(lambda: bilateral_join(high, low, layer.weight, layer.bias)))


def test_what_the_kernel_cannot_take_runs_as_plain_pytorch():
    layer, x = nn.Linear(6, 10), torch.randn(100, 6)
    with torch.no_grad():
        assert torch.equal(mlp(x, layer), layer(x))
        with pytest.raises(RuntimeError, match="shapes"):
            mlp(torch.randn(100, 8), nn.Linear(8, 8), nn.Linear(12, 8))
    assert mlp(torch.randn(100, 8), nn.Linear(8, 8)).requires_grad
