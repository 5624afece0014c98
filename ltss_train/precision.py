"""The number types that a network runs in."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch

_NARROW = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": None}


def narrow_type(device: torch.device, precision: str) -> torch.dtype | None:
    """None is fp32 throughout. "auto" is the best that the hardware computes fast."""
    if precision != "auto":
        return _NARROW[precision]
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else None
    return torch.bfloat16 if device.type == "cpu" and _cpu_is_faster_in_bf16() else None


def precision_name(device: torch.device, precision: str) -> str:
    """What "auto" comes to."""
    return next(name for name, dtype in _NARROW.items() if dtype == narrow_type(device, precision))


def _cpu_is_faster_in_bf16() -> bool:
    """Intel's AVX-512 has bf16 too, but without AMX it takes half as long again as fp32. SSE4a is AMD's alone."""
    has = torch.cpu.get_capabilities().get
    return bool(has("amx_bf16") or (has("avx512_bf16") and has("sse4a")))


def mkl_is_held_back() -> bool:
    """MKL, which does torch's fp32 matrix products, uses AVX-512 on Intel's processors alone."""
    has = torch.cpu.get_capabilities().get
    return bool(has("sse4a") and has("avx512_f"))


def autocast(device: torch.device, precision: str) -> AbstractContextManager:
    dtype = narrow_type(device, precision)
    return torch.autocast(device.type, dtype, enabled=dtype is not None)


@contextmanager
def tuned_for_training() -> Iterator[None]:
    """On CUDA: TF32 in matrix products, and cuDNN's search for the fastest convolutions, which pays as crops repeat."""
    products, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    precision, searched = products.fp32_precision, cudnn.benchmark
    products.allow_tf32 = cudnn.benchmark = True
    try:
        yield
    finally:
        # torch has an old and a new switch, and refuses to read the old one unless they agree.
        products.allow_tf32 = precision == "tf32"
        products.fp32_precision = precision
        cudnn.benchmark = searched
