"""A simulated `cuda:0`, for a CUDA build of torch on a machine without a GPU.

A tensor says that it is on cuda:0 and holds a CPU tensor (real numbers) or a meta tensor (shapes only). So torch's own
dispatcher applies CUDA's autocast and CUDA's composite operators, and the code under test needs no change. Mixed
devices, `.numpy()` and a generator on the wrong device raise, as on a GPU.

It has no real kernels, cuDNN, streams, pinned memory or NCCL: it shows that device code is right, never how fast it is.
It patches the process for good, so use it in a subprocess.

    with gpu() as card:
        train(..., device="cuda")
"""

import os
import sys
import weakref
from collections import Counter
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import torch
import torch._dynamo  # it reads torch.Generator and torch.cuda as it is imported
from torch._subclasses.fake_tensor import in_kernel_invocation_manager
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
CUDA = torch.device("cuda:0")
Generator = torch.Generator
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
SDPA = aten.scaled_dot_product_attention.default
WAITS = {"_local_scalar_dense", "nonzero", "masked_select", "bincount", "_unique2", "equal"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
FREE = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view"}
GPU_GENERATORS = set()


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    in_backward = False

    def __new__(cls, inner):
        with torch.inference_mode(inner.is_inference()):
            layout = inner.shape, inner.stride(), inner.storage_offset()
            kind = {"dtype": inner.dtype, "device": CUDA, "dispatch_device": cls.in_backward}
            self = cls._make_wrapper_subclass(cls, *layout, **kind)
        self.inner = inner
        return self

    def tolist(self):
        return self.cpu().tolist()

    def untyped_storage(self):  # for safetensors
        return self.inner.untyped_storage()

    def __repr__(self):
        return f"OnGpu({self.dtype}, {tuple(self.shape)})"

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        assert op is torch.ops.prim.device.default, f"{op} outside gpu()"
        return torch.device("cpu") if cls.in_backward else CUDA


class Card(TorchDispatchMode):
    """Counts `launches` by operator, `waits` by source line, and the `peak` of the bytes held."""

    def __init__(self, home, capacity):
        super().__init__()
        self.home, self.capacity = torch.device(home), capacity
        self.held, self.storages = 0, set()
        self.generator = GpuGenerator().manual_seed(0)
        self.reset()

    def reset(self):
        self.launches, self.waits, self.peak = Counter(), Counter(), self.held

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.prim.device.default:
            return NotImplemented
        kwargs, name = dict(kwargs or {}), op.overloadpacket.__name__
        tensors = [own for own in tree_leaves((args, kwargs)) if isinstance(own, torch.Tensor)]
        mine, target = [own for own in tensors if isinstance(own, OnGpu)], kwargs.get("device")
        if target:
            to_gpu = target.type == "cuda" or OnGpu.in_backward
        else:
            to_gpu = isinstance(args[0], OnGpu) if name == "copy_" else bool(mine)
        if not (mine or to_gpu):
            return op(*args, **kwargs)
        if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), COMPOSITE):  # they arrive whole in inference mode
            with self:
                return attention(*args, **kwargs) if op is SDPA else op._op_dk(COMPOSITE, *args, **kwargs)
        if name in ("_to_copy", "copy_"):
            self.check_copy(name, args, kwargs, to_gpu)
        else:
            self.check(op, name, args, kwargs, tensors if mine else [])
        if not to_gpu and self.home.type == "meta":
            return torch.rand(args[0].shape).to(kwargs.get("dtype") or args[0].dtype)
        if target and to_gpu:
            kwargs["device"] = self.home
        result = self.run(op, *tree_map_only(OnGpu, lambda own: own.inner, (args, kwargs)))
        if torch.Tag.inplace_view in op.tags:
            in_kernel = in_kernel_invocation_manager(SimpleNamespace(in_kernel_invocation=False))
            with torch._C._DisableTorchDispatch(), in_kernel:
                aten.as_strided_(args[0], result.shape, result.stride(), result.storage_offset())
        elif not (op.is_view or name in FREE):
            self.launches[name] += 1
        if not to_gpu:
            return result
        same = {id(own.inner): own for own in mine} if op._schema.is_mutable else {}
        return tree_map_only(torch.Tensor, lambda own: same[id(own)] if id(own) in same else self.wrap(own), result)

    def run(self, op, args, kwargs):
        if torch.Tag.nondeterministic_seeded not in op.tags or "generator" in kwargs:
            return op(*args, **kwargs)
        host = torch.get_rng_state()
        torch.set_rng_state(self.generator.get_state())
        result = op(*args, **kwargs)
        self.generator.set_state(torch.get_rng_state())
        torch.set_rng_state(host)
        return result

    def check_copy(self, name, args, kwargs, to_gpu):
        source = args[1] if name == "copy_" else args[0]
        is_unblocking = kwargs.get("non_blocking") or (len(args) > 2 and args[2])
        if isinstance(source, OnGpu) != to_gpu and not is_unblocking:
            self.waits[f"{'upload' if to_gpu else 'download'} {caller()}"] += 1

    def check(self, op, name, args, kwargs, tensors):
        indices = [own for own in args[1] if own is not None] if name in INDEXING else []
        if name in WAITS or any(own.dtype == torch.bool or not isinstance(own, OnGpu) for own in indices):
            self.waits[f"{name} {caller()}"] += 1
        for own in tensors:
            may_be_on_host = not own.dim() and not (own is args[0] and op._schema.is_mutable)
            if not (isinstance(own, OnGpu) or may_be_on_host or any(own is index for index in indices)):
                raise RuntimeError(f"{op}: expected all tensors to be on the same device, found cuda:0 and cpu")
        if kwargs.get("generator") is not None and kwargs["generator"]._cdata not in GPU_GENERATORS:
            raise RuntimeError(f"{op}: expected a 'cuda' device type for generator but found 'cpu'")
        if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CUDA") and "for_cpu" not in name:
            raise NotImplementedError(f"{op} has no CUDA kernel")

    def wrap(self, inner):
        storage = inner.untyped_storage()
        if (key := storage._cdata) not in self.storages:
            if self.held + (size := storage.nbytes()) > self.capacity:
                raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes.")
            self.storages.add(key)
            self.held += size
            self.peak = max(self.peak, self.held)
            weakref.finalize(storage, self.release, key, size)
        return OnGpu(inner)

    def release(self, key, size):
        self.storages.discard(key)
        self.held -= size


def caller():
    frame = sys._getframe()
    while frame and "/ltss_" not in frame.f_code.co_filename:
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else "?"


def attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, *, scale=None, enable_gqa=False):
    """One fused kernel. The real operator would ask the driver which."""
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0, -torch.inf).to(query.dtype)
    if attn_mask is not None and (attn_mask.dtype != query.dtype or attn_mask.stride(-1) != 1):
        raise RuntimeError(f"no fused kernel takes this mask: {attn_mask.dtype}, strides {attn_mask.stride()}")
    if dropout_p or (attn_mask is not None and attn_mask.requires_grad):
        plain = aten._scaled_dot_product_attention_math
        return plain(query, key, value, attn_mask, dropout_p, is_causal, scale=scale)[0]
    fused = aten._scaled_dot_product_flash_attention_for_cpu
    return fused(query, key, value, 0.0, is_causal, attn_mask=attn_mask, scale=scale)[0]


def backward_on_gpu(loss, *args, backward=torch.autograd.backward, **kwargs):
    OnGpu.in_backward = isinstance(loss, OnGpu)
    try:
        backward(loss, *args, **kwargs)
    except BaseException:  # a GPU's own thread would drop the tasks that are still queued, and their tensors
        OnGpu.in_backward = False
        backward(torch.zeros((), requires_grad=True) + 0)
        raise
    finally:
        OnGpu.in_backward = False


class GpuGenerator(Generator):
    """Its stream differs from the CPU's for the same seed, as Philox differs from the Mersenne twister."""

    def manual_seed(self, seed):
        return super().manual_seed(seed ^ 0x5BD1E995)


class AnyGenerator(type):
    def __call__(cls, device="cpu"):
        if torch.device(device).type != "cuda":
            return Generator(device)
        GPU_GENERATORS.add((generator := GpuGenerator())._cdata)
        return generator

    def __instancecheck__(cls, instance):
        return isinstance(instance, Generator)


def nothing(*args, **kwargs):
    pass


@cache
def patch_torch():
    library = torch.library.Library("aten", "IMPL")
    library.impl(SDPA, attention, "AutogradCUDA")
    library.impl("_fused_sgd_", nothing, "Meta")
    vars(torch.cuda).update(
        dict.fromkeys(["_lazy_init", "set_device", "synchronize", "manual_seed_all"], nothing),
        is_available=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        is_bf16_supported=lambda *args, **kwargs: True,
        is_current_stream_capturing=lambda: False,
    )
    vars(torch.accelerator).update(is_available=lambda: False, current_accelerator=nothing)  # so nothing is pinned
    torch.Generator = AnyGenerator("Generator", (), {})
    torch.backends.cudnn.enabled = False
    torch.__future__.set_swap_module_params_on_conversion(True)
    # Autograd wants streams of an accelerator. So a decoy is the accelerator, and gradients say "cpu" until it is done.
    _setup_privateuseone_for_python_backend("decoy")
    torch.autograd.backward = backward_on_gpu
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)
    return library  # whose kernels last as long as it does


@contextmanager
def gpu(home="cpu", gib=80, capability=(9, 0)):
    """With `home="meta"` there are shapes alone, so that a full-size step takes seconds."""
    patch_torch()
    card = Card(home, gib * 2**30)
    vars(torch.cuda).update(get_device_capability=lambda *args: capability, default_generators=(card.generator,))
    with torch.autograd.set_multithreading_enabled(False), card:
        yield card
