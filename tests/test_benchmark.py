import json

import pytest
import torch

from monodepth_zoo import ZooError
from monodepth_zoo.benchmark.models import Monodepth2
from monodepth_zoo.benchmark.operator_peers import swin_attention, window_mask
from monodepth_zoo.benchmark.timing import Case, peak_mib, race

CPU = torch.device("cpu")


def test_every_suite_agrees_with_its_peers_and_reports(cli):
    report = json.loads(cli("benchmark", "--small", "--seconds", 0, "--json", "--device", "cpu")[1])
    assert len(report["rows"]) == 11 and "threads, fp32" in report["hardware"]
    for row in report["rows"]:
        assert row["ratio"] == pytest.approx(min(row["peers_ms"].values()) / row["ms"])


def test_checkpoints_are_timed_on_request(cli):
    rows = json.loads(cli("benchmark", "checkpoints", "--small", "--seconds", 0, "--json")[1])["rows"]
    assert [row["what"] for row in rows] == ["ift-bilateral-kitti, whole predict"]


def test_a_wrong_output_is_not_timed():
    with pytest.raises(ZooError, match="differs from peer"):
        race(Case("sum", "1", lambda: [torch.ones(3)], {"peer": lambda: [torch.full((3,), 1.01)]}), CPU, 0)


def test_peak_memory_counts_what_is_held_at_once():
    assert peak_mib(lambda: [torch.ones(1 << 18).sum() for _ in range(5)], CPU) == pytest.approx(1, abs=0.01)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_the_gpus_flex_attention_peer_is_right():
    qkv, bias = torch.randn(2, 9, 10, 3, 2, 4), torch.randn(2, 49, 49)
    flex, eager = (
        swin_attention(qkv, bias, window_mask(9, 10, 3, qkv), 3, form) for form in ("flex", "eager")
    )
    torch.testing.assert_close(flex, eager, rtol=1e-4, atol=1e-4)


def test_the_monodepth2_peer_has_its_size():
    assert sum(p.numel() for p in Monodepth2().parameters()) == pytest.approx(14.3e6, rel=0.01)
