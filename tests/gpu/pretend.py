"""A device that computes on the CPU, and refuses what CUDA refuses.

Importing this registers a backend for the rest of the process, so only a subprocess may do it. It
finds tensors on the wrong device, and tests no real kernel, NCCL or memory.
"""

from collections import Counter
from contextlib import nullcontext
from functools import partial

import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map_only

from ctmil.runtime import device

aten = torch.ops.aten
NAME = "pretend"
counts = Counter()
"""It counts the operations that ran on the device, and its "upload" and "wait" for a result."""


class Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]

    def get_rng_state(self, device=None):
        return torch.zeros(1, dtype=torch.uint8)

    def set_rng_state(self, state, device=None):
        """Nothing in ctmil draws random numbers on the device."""

    def device(self, index):
        return nullcontext()


backend_registration._setup_privateuseone_for_python_backend(NAME, Backend())
DEVICE = torch.device(NAME, 0)


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        made = cls._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=DEVICE, **layout
        )
        made.held = values
        return made

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return compute(operation, *args, **(kwargs or {}))

    def __repr__(self):
        return f"DeviceTensor({self.held})"

    def __deepcopy__(self, memo):
        twin = memo[id(self)] = DeviceTensor(self.held.clone()).requires_grad_(self.requires_grad)
        twin._is_param = getattr(self, "_is_param", False)
        return twin

    def __reduce_ex__(self, protocol):
        raise TypeError("a tensor on the GPU would be sent to another process")

    def numpy(self, **options):
        raise TypeError("a tensor on the GPU cannot become an array")

    def tolist(self):
        counts["wait"] += 1
        return self.held.tolist()


def refuse_as_cuda(operation, args, kwargs):
    name = operation.overloadpacket.__name__
    indexed = name.strip("_").startswith("index") and isinstance(args[1], list | tuple)
    checked = [args[0], args[2:]] if indexed and isinstance(args[0], DeviceTensor) else args
    on_host = [
        value
        for value in tree_leaves([checked, kwargs])
        if isinstance(value, torch.Tensor) and not isinstance(value, DeviceTensor) and value.dim()
    ]
    if on_host and name not in ("copy_", "_to_copy"):
        raise RuntimeError(f"{operation} mixes the CPU and the GPU")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{operation} takes a CPU generator for the GPU")
    if name.startswith("_fused_"):
        lists = [part for part in args[:4] if isinstance(part, list) and part]
        for alike in zip(*lists, strict=True):
            if len({(one.dtype, one.held.squeeze().stride()) for one in alike}) > 1:
                raise RuntimeError("a fused optimiser needs one layout for a weight and its state")


def compute(operation, *args, **kwargs):
    refuse_as_cuda(operation, args, kwargs)
    counts[operation.overloadpacket.__name__] += 1
    target = kwargs.get("device")
    if operation is aten.copy_.default or operation is aten._to_copy.default:
        source, to = args[-1 if len(args) < 3 else 1].device, target or args[0].device
        counts["upload"] += source.type == "cpu"
        counts["wait"] += torch.device(to).type == "cpu"
    counts["wait"] += operation in (aten._local_scalar_dense.default, aten.nonzero.default)
    host_args, host_kwargs = tree_map_only(DeviceTensor, lambda one: one.held, (args, kwargs))
    if target is not None:
        host_kwargs["device"] = "cpu"
    if operation is aten.convolution_backward_overrideable.default:
        bias_shape = [host_args[0].shape[1]]
        result = aten.convolution_backward(*host_args[:3], bias_shape, *host_args[3:])
    elif operation is aten.convolution_overrideable.default:
        result = aten.convolution(*host_args)
    else:
        result = operation(*host_args, **host_kwargs)
    if target is not None and torch.device(target).type == "cpu":
        return result
    changed = {}
    if operation._schema.is_mutable:
        given = (one for one in tree_leaves([args, kwargs]) if isinstance(one, torch.Tensor))
        changed = {id(getattr(one, "held", one)): one for one in given}
    return tree_map_only(
        torch.Tensor,
        lambda one: changed[id(one)] if id(one) in changed else DeviceTensor(one),
        result,
    )


def operation_named(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(aten, packet), overload or "default")


def autocast_to(dtype, operation, *args, **kwargs):
    def cast(one):
        return one.to(dtype) if one.dtype in (torch.float32, torch.bfloat16) else one

    with torch._C._ExcludeDispatchKeyGuard(
        torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)
    ):
        args, kwargs = tree_map_only(DeviceTensor, cast, (args, kwargs))
        return operation(*args, **kwargs)


FACTORIES = "empty.memory_format empty_strided arange arange.start arange.start_step"
AUTOCAST = {
    torch.bfloat16: "addmm bmm conv1d conv2d conv3d conv_transpose2d.input einsum linear matmul mm "
    "mv scaled_dot_product_attention",
    torch.float32: "binary_cross_entropy_with_logits exp group_norm layer_norm log log_softmax.int "
    "logsumexp mse_loss pow.Tensor_Scalar reciprocal rsqrt softmax.int softplus sum "
    "sum.dim_IntList upsample_bilinear2d upsample_nearest2d",
}
kernels, fallback = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
fallback.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
kernels.impl("_copy_from", lambda a, b, *_: compute(aten.copy_.default, b, a), "PrivateUse1")
for name in FACTORIES.split():
    kernels.impl(name, partial(compute, operation_named(name)), "PrivateUse1")
for dtype, names in AUTOCAST.items():
    for name in names.split():
        kernels.impl(
            name, partial(autocast_to, dtype, operation_named(name)), "AutocastPrivateUse1"
        )


def lstm_as_cudnn(self, sequences, stock=torch.nn.LSTM.forward):
    """On any accelerator the stock layer takes a fused cell, which this one does not have."""
    if not isinstance(sequences, DeviceTensor):
        return stock(self, sequences)
    weights = [weight for layer in self.all_weights for weight in layer]
    if not all(isinstance(weight, DeviceTensor) for weight in weights):
        raise RuntimeError("the LSTM's weights are on the CPU")
    start = [torch.zeros(1, len(sequences), self.hidden_size)] * 2
    on_host = [weight.cpu() for weight in weights]
    states, *_ = torch.lstm(sequences.cpu(), start, on_host, True, 1, 0, True, False, True)
    if states.requires_grad and not self.training:
        states.register_hook(refuse_backward)
    return states.to(DEVICE), None


def refuse_backward(gradient):
    raise RuntimeError("cuDNN differentiates an LSTM only in training mode")


def install():
    """From now on `hardware.device=auto` means this device, with bfloat16 as on a recent GPU."""
    choose = device.Runtime.choose

    def choose_pretend(hardware):
        if hardware.device == "cpu":
            return choose(hardware)
        dtype = torch.float32 if hardware.precision == "float32" else torch.bfloat16
        return device.Runtime(torch.device(NAME), dtype, hardware.chunk_slices)

    device._CHUNK_PIXELS[NAME] = device._CHUNK_PIXELS["cuda"]
    device.Runtime.choose = choose_pretend
    device.Runtime.spare_bytes = lambda runtime: 2**30 * (runtime.device.type == NAME)
    torch.nn.LSTM.forward = lstm_as_cudnn
