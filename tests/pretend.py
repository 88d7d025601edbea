"""A pretend GPU. Its tensors are ordinary ones that say they are on CUDA, so code runs to its end, with real numbers.

It raises where CUDA would: on mixed devices, a generator of the other device, `numpy()`, resizing bytes, and the
backward pass of a recurrent layer in evaluation mode. It shows nothing of CUDA's kernels, graphs or speed.
"""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "_pack_padded_sequence", "expand_as", "view_as"}


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.on_gpu = torch.device(device).type == "cuda"


def on_gpu(tensor):
    return not tensor.is_sparse and getattr(tensor.untyped_storage(), "on_gpu", False)


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


class Pretence(TorchFunctionMode):
    """`copies` has the number of elements of each tensor that went "up" to the GPU, or "down" from it."""

    def __init__(self):
        super().__init__()
        self.copies = {"up": [], "down": []}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cuda", "is_cpu") and on_gpu(args[0]):
            return {"device": GPU, "is_cuda": True, "is_cpu": False}[function.__self__.__name__]
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, *args, **kwargs)
        inputs = tensors_in(args, kwargs)
        there = any(map(on_gpu, inputs))
        if name not in ("device", "_parse_to") and kwargs.get("device") is not None:
            there = torch.device(kwargs["device"]).type == "cuda"
            kwargs["device"] = CPU if there else kwargs["device"]
        else:
            _check_devices(name, args, inputs)
        _check_support(name, args, kwargs, there)
        result = function(*args, **kwargs)
        given = {tensor.untyped_storage() for tensor in inputs if not tensor.is_sparse}
        for tensor in tensors_in(result) if there else ():
            assert not tensor.is_sparse, "the pretend GPU has no sparse tensors"
            if tensor.untyped_storage() not in given:
                tensor.untyped_storage().on_gpu = True
        if there and name in ("lstm", "gru") and not args[-3] and torch.backends.cudnn.enabled:
            _refuse_backward(result[0])
        return result

    def _moved(self, name, tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], Tensor):
            args = (GPU if on_gpu(args[0]) else CPU, args[0].dtype)
        device, dtype, _, layout = torch._C._nn._parse_to(*(args if name == "to" else (name,)), **kwargs)
        there = on_gpu(tensor) if device is None else device.type == "cuda"
        if is_copied := there != on_gpu(tensor):
            self.copies["up" if there else "down"].append(tensor.numel())
        layout = layout or torch.preserve_format
        result = tensor.to(None if there else device, dtype, copy=copy or is_copied, memory_format=layout)
        result.untyped_storage().on_gpu = there
        return result


def _check_devices(name, args, inputs):
    if name in ("__getitem__", "__setitem__"):
        indices = tensors_in(args[1])
        if not on_gpu(args[0]) and any(on_gpu(index) and index.ndim for index in indices):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
        inputs = tensors_in(args[0], args[2:]) if indices else []
    elif name in ("lstm", "gru") and isinstance(args[1], Tensor):
        return  # A packed sequence keeps its sizes on the CPU.
    if name not in MAY_MIX and any(map(on_gpu, inputs)) and any(each.ndim and not on_gpu(each) for each in inputs):
        raise RuntimeError(f"{name}: expected all tensors to be on the same device")


def _check_support(name, args, kwargs, there):
    if there and name in ("numpy", "__array__"):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")
    if kwargs.get("generator") is not None and getattr(kwargs["generator"], "on_gpu", False) != there:
        raise RuntimeError(f"{name}: the generator is of another device")
    if there and name == "interpolate" and args[0].dtype == torch.uint8:
        raise RuntimeError("upsampling is not implemented for 'Byte'")


def _refuse_backward(output):
    def refuse(gradient):
        raise RuntimeError("cudnn RNN backward can only be called in training mode")

    if output.requires_grad:
        output.register_hook(refuse)


@contextmanager
def pretend_gpu(memory=2**36):
    answers = {"is_available": True, "device_count": 1, "get_device_name": "pretend", "get_device_capability": (6, 0)}
    answers |= {"get_device_properties": SimpleNamespace(total_memory=memory), "is_bf16_supported": True}
    answers |= {"synchronize": None, "_lazy_init": None, "is_current_stream_capturing": False, "device": ExitStack()}
    answers |= {"mem_get_info": (memory, memory), "memory_reserved": 0, "memory_allocated": 0}
    with ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(patch.object(torch.cuda, name, lambda *_, answer=answer, **__: answer))
        stack.enter_context(patch.object(torch.nn.RNNBase, "flatten_parameters"))
        stack.enter_context(patch.object(torch, "Generator", Generator))
        # Optimizers would ask the real driver whether a graph is being captured.
        stack.enter_context(patch("torch.accelerator.current_stream", lambda *_: SimpleNamespace(is_capturing=bool)))
        stack.enter_context(patch("vprobe.probes.fitter._capture", lambda step: step))
        yield stack.enter_context(Pretence())
