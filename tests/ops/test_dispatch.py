"""What holds for all three operators: choice of backend, and working with the rest of PyTorch."""

import importlib
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from ops_support import CASES, HAS_GPU, Case, assert_all_close, attention_case, differentiate, run
from torch.fx.experimental.proxy_tensor import make_fx

from monodepth_zoo import ops
from monodepth_zoo.ops import dispatch

DEVICES = ["cpu", "cuda"] if HAS_GPU else ["cpu"]
every_operator = pytest.mark.parametrize("make_case", CASES)


@pytest.fixture
def broken_kernel(monkeypatch):
    def fail(*arguments):
        raise RuntimeError("the kernel broke")

    for backend in ["cpu", "triton"] if HAS_GPU else ["cpu"]:
        monkeypatch.setattr(
            importlib.import_module(f"{ops.__name__}.window_attention.{backend}"), "forward", fail
        )


@pytest.mark.parametrize("device", DEVICES)
def test_the_device_picks_a_kernel_whose_failure_raises(broken_kernel, device):
    with pytest.raises(RuntimeError, match="the kernel broke"):
        differentiate(attention_case(), device)


def test_use_backend_is_undone_on_exit_and_stays_in_its_thread(broken_kernel):
    case = attention_case()
    with pytest.raises(KeyError), ops.use_backend("reference"), ThreadPoolExecutor(1) as pool:
        differentiate(case)
        assert "the kernel broke" in str(pool.submit(differentiate, case).exception())
        raise KeyError
    with pytest.raises(RuntimeError, match="the kernel broke"):
        differentiate(case)


def test_an_unknown_backend_is_refused():
    with pytest.raises(ValueError, match="name must be one of auto, reference"), ops.use_backend("numba"):
        pass


def test_without_numba_the_reference_runs_with_one_notice(monkeypatch, broken_kernel):
    monkeypatch.setitem(dispatch._INSTALLED, "cpu", False)
    dispatch._notice_missing.cache_clear()
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always")
        results = [differentiate(make_case()) for make_case in CASES]
    assert [str(notice.message).split(",")[0] for notice in notices] == ["numba is not installed"]
    assert_all_close(results[0], run("reference", attention_case()), 0)
    with pytest.raises(ImportError, match="needs numba"), ops.use_backend("cpu"):
        pass


@every_operator
def test_float64_keeps_its_precision(make_case):
    case = make_case().to(torch.float64)
    assert_all_close(differentiate(case), run("reference", case), 1e-14)


@every_operator
def test_other_devices_run_the_reference(make_case):
    case = make_case()
    outputs = case.function(*(tensor.to("meta") for tensor in case.tensors))
    assert [out.shape for out in outputs] == [out.shape for out in case.function(*case.tensors)]


@every_operator
@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_an_empty_batch(make_case, backend):
    outputs = run(backend, make_case(batch=0))
    assert len(outputs[0]) == 0 and not any(output.any() for output in outputs)


@every_operator
@pytest.mark.parametrize("device", DEVICES)
def test_strided_inputs_and_gradients(make_case, device):
    case = make_case()

    def scramble(x):
        return torch.stack([x, x], -1).transpose(0, -1).contiguous().transpose(0, -1)[..., 0]

    def strided(*tensors):
        return [scramble(out) for out in case.function(*map(scramble, tensors))]

    assert not scramble(case.tensors[0]).is_contiguous()
    assert_all_close(differentiate(Case(strided, case.tensors), device), differentiate(case, device), 0)


@every_operator
def test_outputs_may_be_changed_in_place(make_case):
    case = make_case()
    doubled = Case(lambda *tensors: [out.mul_(2) for out in case.function(*tensors)], case.tensors)
    assert_all_close(differentiate(doubled), [2 * result for result in differentiate(case)])


@every_operator
@pytest.mark.parametrize("backend", ["reference", "auto"])
@pytest.mark.parametrize("device", DEVICES)
def test_autocast_with_mixed_dtypes(make_case, backend, device):
    case = make_case()
    case.tensors[0] = case.tensors[0].bfloat16()
    with torch.autocast(device, torch.bfloat16), ops.use_backend(backend):
        results = differentiate(case, device)
    assert results[0].dtype == torch.bfloat16
    assert [grad.dtype for grad in results[-len(case.tensors) :]] == [tensor.dtype for tensor in case.tensors]
    assert_all_close(results, run("reference", case.to(torch.float64)), 3e-2)


@every_operator
@pytest.mark.parametrize("device", DEVICES)
def test_compiles_to_one_graph_at_any_size(make_case, device):
    torch.compiler.reset()
    case = make_case()
    compiled = torch.compile(case.function, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_all_close(differentiate(Case(compiled, case.tensors), device), differentiate(case, device), 0)


def test_compiled_code_follows_use_backend(broken_kernel):
    torch.compiler.reset()
    case = attention_case()
    compiled = torch.compile(case.function, fullgraph=True, backend="eager")
    with ops.use_backend("reference"):
        compiled(*case.tensors)
    with pytest.raises(RuntimeError, match="the kernel broke"):
        compiled(*case.tensors)


@every_operator
def test_export_holds_only_standard_operators(make_case):
    case = make_case()

    class Model(torch.nn.Module):
        def forward(self, *tensors):
            return case.function(*tensors)

    program = torch.export.export(Model(), tuple(case.tensors))
    assert not any("monodepth_zoo" in str(node.target) for node in program.graph.nodes)
    assert_all_close(program.module()(*case.tensors), case.function(*case.tensors))


@every_operator
def test_a_tracer_sees_the_operator_and_its_gradient(make_case):
    case = make_case()

    def with_gradients(*tensors):
        outputs = case.function(*tensors)
        return outputs[0], *torch.autograd.grad(outputs[0].square().sum(), tensors)

    traced = make_fx(with_gradients)(*(tensor.clone().requires_grad_() for tensor in case.tensors))
    others = [(0.5 * tensor).requires_grad_() for tensor in case.tensors]
    assert_all_close(traced(*others), with_gradients(*others))


def test_a_second_derivative_is_refused():
    qkv, bias = attention_case().tensors
    out = ops.window_attention(qkv.requires_grad_(), bias)
    (grad,) = torch.autograd.grad(out.sum(), qkv, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        grad.sum().backward()
