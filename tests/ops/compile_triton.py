"""Compile each Triton kernel for a GPU that need not be present: `python compile_triton.py sm_80`.

The operators are called as usual, but each launch stops after compilation. Prints a line of JSON for each.
"""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from ops_support import attention_case, differentiate, scan_case, sweep_case
from triton.backends.compiler import GPUTarget

from monodepth_zoo import ops

TARGETS = {"sm_80": ("cuda", 80, 32), "sm_90": ("cuda", 90, 32), "gfx942": ("hip", "gfx942", 64)}

# Every dtype, the largest tiles, and sizes of 1, which Triton turns into constants.
CASES = [
    attention_case(1, 1, 1, 1, 4, shift=0).to(torch.bfloat16),
    attention_case(dim=32),
    attention_case(dim=128, window=12).to(torch.float16),
    scan_case(1, 64, 65, 32, 16).to(torch.bfloat16),
    scan_case(1, 1, 1),
    sweep_case(dense=True).to(torch.float16),
    sweep_case(1, (1, 1), ((1, 1),), channels=18, groups=1, planes=1),
]


def main(name):
    target, run = GPUTarget(*TARGETS[name]), triton.JITFunction.run
    driver = SimpleNamespace(
        get_current_device=lambda: 0, get_current_stream=lambda device: 0, get_current_target=lambda: target
    )
    triton.runtime.driver.set_active(driver)

    def compile_only(self, *args, warmup, **kwargs):
        compiled = run(self, *args, warmup=True, **kwargs)
        binary = compiled.asm["cubin" if target.backend == "cuda" else "hsaco"]
        kernel = f"{self.fn.__module__}.{self.fn.__name__}"
        print(
            json.dumps({"kernel": kernel, "shared": compiled.metadata.shared, "bytes": len(binary)}),
            flush=True,
        )

    triton.JITFunction.run = compile_only
    with ops.use_backend("triton"):
        for case in CASES:
            differentiate(case)


if __name__ == "__main__":
    main(sys.argv[1])
