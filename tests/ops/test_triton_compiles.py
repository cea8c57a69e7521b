import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from ops_support import needs_triton

from monodepth_zoo import ops

TARGETS = ["sm_80", "sm_90", "gfx942"]


@pytest.fixture(scope="module")
def compilations():
    """One process per target, side by side."""
    script = str(Path(__file__).with_name("compile_triton.py"))
    environment = {**os.environ, "TRITON_INTERPRET": "0"}

    def compile_for(target):
        return subprocess.run(
            [sys.executable, script, target], capture_output=True, text=True, env=environment
        )

    with ThreadPoolExecutor(len(TARGETS)) as pool:
        return dict(zip(TARGETS, pool.map(compile_for, TARGETS), strict=True))


@needs_triton
@pytest.mark.parametrize("target", TARGETS)
def test_every_kernel_compiles_within_64_kib_of_shared_memory(compilations, target):
    process = compilations[target]
    assert process.returncode == 0, process.stderr
    compiled = [json.loads(line) for line in process.stdout.splitlines()]
    defined = {
        f"{ops.__name__}.{source.parent.name}.triton.{name}"
        for source in Path(ops.__file__).parent.glob("*/triton.py")
        for name in re.findall(r"^def (\w+_kernel)\(", source.read_text(encoding="utf-8"), re.MULTILINE)
    }
    assert defined and {entry["kernel"] for entry in compiled} == defined
    assert [entry for entry in compiled if entry["shared"] > 64 * 1024 or not entry["bytes"]] == []
