"""Whether the Triton kernel may be used on a card: it must first equal the plain version there.

The trial has a process of its own, as a kernel that crashes ruins the CUDA context of its process.
"""

import hashlib
import os
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import torch

from ltss_data.support.files import WriteError, write_text
from ltss_data.support.progress import log

PATIENCE = 300  # seconds


@torch.compiler.assume_constant_result
def kernel_works(card: int) -> bool:
    return os.environ.get("LTSS_TRITON") != "0" and _passes(card)


@cache
def _passes(card: int) -> bool:
    failure = _failure(card) if find_spec("triton") else "this build of torch has no Triton"
    if failure:
        log.warning(
            f"The fast kernel for deformable attention cannot be used on cuda:{card} ({failure}). Going on with the "
            "plain version, which is slower and needs more memory. LTSS_TRITON=0 skips this check."
        )
    return not failure


def _failure(card: int) -> str | None:
    """Only a pass is remembered, since a failure may end when a compiler is installed."""
    record = _record_of(card)
    if record.exists():
        return None
    log.info(f"Checking the fast kernel for deformable attention on cuda:{card}, once.")
    command = [sys.executable, "-P", "-m", __name__, f"cuda:{card}"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    try:
        trial = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if trial.returncode:
        return trial.stderr.strip().rpartition("\n")[2][:200] or f"its check ended with status {trial.returncode}"
    with suppress(WriteError, OSError):
        write_text(record, f"{torch.cuda.get_device_name(card)}\n")
    return None


def _record_of(card: int) -> Path:
    """Another card, kernel, torch or Triton has another record. So does a container, which may lack a C compiler."""
    kernel = Path(__file__).with_name("deformable_triton.py").read_bytes()
    versions = [metadata.version(name) for name in metadata.packages_distributions().get("triton", [])]
    facts = kernel, torch.cuda.get_device_name(card), torch.__version__, versions, sys.executable
    folder = Path(os.environ.get("TRITON_CACHE_DIR") or os.path.expanduser("~/.triton/cache"))
    return folder / f"ltss-{hashlib.sha256(repr(facts).encode()).hexdigest()[:16]}.passed"


def compare_with_plain(device: str, queries: int = 700, dtype: torch.dtype = torch.float32) -> None:
    """Raises unless the outputs and all gradients agree, also where samples fall outside the maps."""
    from ltss_train.ops import deformable_triton
    from ltss_train.ops.deformable import plain_deformable_attention

    torch.manual_seed(0)
    for depth, shapes in ((32, ((2, 3), (5, 4), (1, 9))), (12, ((6, 7),))):
        layout = (2, queries, 2, len(shapes), 4)
        values = torch.randn(2, sum(height * width for height, width in shapes), 2, depth).to(device, dtype)
        locations, weights = (1.6 * torch.rand(*layout, 2) - 0.3).to(device), torch.rand(layout).to(device)
        upstream = torch.randn(2, queries, 2, depth).to(device, dtype)
        fused = [deformable_triton.forward(values, shapes, locations, weights)]
        fused += deformable_triton.backward(values, shapes, locations, weights, upstream)
        inputs = [tensor.float().requires_grad_() for tensor in (values, locations, weights)]
        output = plain_deformable_attention(inputs[0], shapes, *inputs[1:]).unflatten(2, (2, depth))
        for ours, plain in zip(fused, (output, *torch.autograd.grad(output, inputs, upstream.float()))):
            error = float((ours - plain.detach()).norm() / plain.detach().norm())
            if not error < max(1e-4, torch.finfo(ours.dtype).eps):
                raise ValueError(f"in {dtype} it differs from the plain version by {error:.2g}")


if __name__ == "__main__":
    from ltss_train.precision import narrow_type

    for precision in {torch.float32, narrow_type(torch.device(sys.argv[1]), "auto") or torch.float32}:
        compare_with_plain(sys.argv[1], dtype=precision)
