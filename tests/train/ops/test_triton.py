"""The Triton kernel, without a GPU: run in its interpreter, and compiled for the H100."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

pytestmark = pytest.mark.skipif(not find_spec("triton"), reason="this build of torch has no Triton")


def test_it_equals_the_plain_version_in_the_interpreter():
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", "from ltss_train.ops.kernel_check import *; compare_with_plain('cpu', 37)"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("backward", [False, True])
def test_it_compiles_for_sm_90(backward, tmp_path, monkeypatch):
    import triton
    from triton.backends.compiler import GPUTarget

    from ltss_train.ops.deformable_triton import kernel

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    constants = {"HEADS": 8, "DEPTH": 32, "LEVELS": 3, "POINTS": 4, "LANES": 32, "BLOCK": 32, "BACKWARD": backward}
    types = {"values": "*bf16", "outputs": "*bf16", "shapes": "*i32", "tokens": "i32", "queries": "i32"}
    signature = {name: "constexpr" if name in constants else types.get(name, "*fp32") for name in kernel.arg_names}
    compiled = triton.compile(triton.compiler.ASTSource(kernel, signature, constants), GPUTarget("cuda", 90, 32))
    assert "sm_90" in compiled.asm["ptx"] and compiled.asm["cubin"]
