"""Threads, forks, start-up and the disk cache of the CPU kernels."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from ops_support import CASES, assert_all_close, attention_case, differentiate, run, scan_case, sweep_case

from monodepth_zoo.ops.native import cache, kernel, target, threads


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def python(code):
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    environment = {**os.environ, "PYTHONPATH": path}
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stderr
    return process


@pytest.mark.parametrize("pool", ["openmp", "python"])
@pytest.mark.parametrize(
    "case",
    [attention_case(height=40, width=50), scan_case(1, 30, 30), sweep_case(planes=40)],
    ids=["attention", "scan", "sweep"],
)
def test_results_do_not_depend_on_the_number_of_threads(set_threads, monkeypatch, pool, case):
    if pool == "python":
        monkeypatch.setattr(threads, "_openmp_parallel", lambda: None)
    set_threads(1)
    expected = run("cpu", case)
    set_threads(3)
    assert_all_close(run("cpu", case), expected, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere PyTorch's OpenMP runtime may be out of reach")
def test_work_runs_on_as_many_openmp_threads_as_torch_has(set_threads):
    set_threads(3)
    seen = set()
    threads.run_on_threads(
        threads.Worker(lambda _: seen.add(threading.get_ident())), 0, threads.thread_count()
    )
    assert threads._openmp_parallel() is not None and len(seen) == 3


def test_calls_from_several_threads(set_threads):
    set_threads(2)
    cases = [make_case() for make_case in CASES]
    expected = [differentiate(case) for case in cases]
    with ThreadPoolExecutor(4) as pool:
        for actual, wanted in zip(pool.map(differentiate, cases * 8), expected * 8, strict=True):
            assert_all_close(actual, wanted, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:This DataLoader will create")
def test_beside_and_inside_forked_loader_workers(set_threads):
    set_threads(2)
    cases = [make_case() for make_case in CASES]

    def forward(index):
        return cases[index].function(*cases[index].tensors)

    expected = [forward(index) for index in range(3)]
    loader = torch.utils.data.DataLoader(
        range(3),
        batch_size=None,
        collate_fn=forward,
        num_workers=2,
        multiprocessing_context="fork",
        timeout=120,
    )
    for index, actual in enumerate(loader):
        assert_all_close(actual, expected[index], 0)
        assert_all_close(forward(index), expected[index], 0)


def test_importing_and_running_cached_kernels_load_no_compiler():
    differentiate(attention_case(), backward=False)
    process = python(
        "import sys, torch\n"
        "from monodepth_zoo import ops\n"
        "print(sorted({'llvmlite', 'numba', 'triton', 'torch._dynamo'} & set(sys.modules)))\n"
        "ops.window_attention(torch.ones(1, 2, 2, 3, 1, 4), torch.ones(1, 49, 49))\n"
        "print(sorted({'numba', 'triton', 'torch._dynamo'} & set(sys.modules)))"
    )
    assert process.stdout.split() == ["[]", "[]"]
    assert "compiling" not in process.stderr


def test_first_use_is_announced_and_a_damaged_or_unwritable_cache_is_survived(tmp_path, monkeypatch, capsys):
    case = sweep_case()
    expected = run("reference", case, backward=False)

    def messages_of_a_new_process():
        kernel._load.cache_clear()
        assert_all_close(run("cpu", case, backward=False), expected)
        return capsys.readouterr().err

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert "compiling a CPU kernel" in messages_of_a_new_process()
    assert messages_of_a_new_process() == ""
    (stored,) = cache._folder().iterdir()
    stored.write_bytes(stored.read_bytes()[:-100])
    assert "compiling a CPU kernel" in messages_of_a_new_process()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(stored))  # No folder can be made under a file.
    assert "set NUMBA_CACHE_DIR to a writable folder" in messages_of_a_new_process()
    kernel._load.cache_clear()


def test_the_other_vector_width():
    """Runs AVX-512's 16 lanes on processors with 8, and the reverse."""
    python(
        "from monodepth_zoo.ops.native import target\n"
        f"target.LANES = {24 - target.LANES}\n"
        "from ops_support import *\n"
        "for case in attention_case(dim=28, height=12), attention_case(dim=32), scan_case(), sweep_case():\n"
        "    assert_all_close(differentiate(case), differentiate(case.to(torch.float64)))"
    )
