"""A second device for machines with no GPU. Its tensors say that they are on ``meta``, and run on the CPU.

Like CUDA, it refuses to mix with the CPU, and it counts what would make the CPU wait for it. Its graphs
replay the recorded operations on the same memory, and run none of the Python that issued them.
"""

import weakref
from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    return_and_correct_aliasing,
)
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = torch.device("meta")
aten = torch.ops.aten
COPIES = (aten._to_copy.default, aten.copy_.default)
WAITING = (aten._local_scalar_dense.default, aten.nonzero.default, aten.bincount.default, aten.equal.default)


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {
            "strides": values.stride(),
            "storage_offset": values.storage_offset(),
            "dtype": values.dtype,
        }
        made = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=DEVICE, **layout)
        made.values_here = values
        return made

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise AssertionError("the simulated device is used outside simulated_device()")


class Dispatch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits, self.tape = [], None

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
        remote = [value for value in tensors if isinstance(value, Remote)]
        if not remote and kwargs.get("device") != DEVICE:
            return op(*args, **kwargs)
        local = [value for value in tensors if not isinstance(value, Remote) and value.ndim]
        assert not local or op in COPIES or op is aten.index.Tensor, f"{op} mixes devices"
        stays = (
            isinstance(args[0], Remote)
            if op is aten.copy_.default
            else kwargs.get("device") in (None, DEVICE)
        )
        hurried = kwargs.get("non_blocking") or (op is aten.copy_.default and args[2:] == (True,))
        if op in WAITING or not stays or (local and not hurried):
            self.waits.append("download" if hurried else str(op))
        elif local:
            self.waits.append("upload")
        plain, named = tree_map(lambda v: v.values_here if isinstance(v, Remote) else v, (args, kwargs))
        if named.get("device") == DEVICE:
            named["device"] = torch.device("cpu")
        result = op(*plain, **named)
        if self.tape is not None:
            assert stays and not local and op not in WAITING, f"{op} is not permitted during a capture"
            self.tape.append((op, plain, named, result))
        if stays:
            result = tree_map(lambda v: Remote(v) if isinstance(v, torch.Tensor) else v, result)
        if op._schema.is_mutable and stays:
            return return_and_correct_aliasing(op, args, kwargs, result)
        return result


class Literals(TorchFunctionMode):
    """Torch gives ``meta`` no data for these, so they go by way of the CPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor and isinstance(args[0], Remote):
            return torch.tensor(args[1], dtype=args[0].dtype).to(DEVICE)
        if function is torch.Tensor.tolist:
            args = (args[0].cpu(),)
        return function(*args, **kwargs)


class Graph:
    """``alive`` has every graph that has not been destroyed, and ``made`` counts them all."""

    alive, made = weakref.WeakSet(), 0

    def __init__(self):
        self.tape = []
        Graph.alive.add(self)
        Graph.made += 1

    def replay(self):
        with _disable_current_modes():
            for op, args, kwargs, recorded in self.tape:
                if not op.is_view:
                    for kept, new in zip(
                        tree_leaves(recorded), tree_leaves(op(*args, **kwargs)), strict=True
                    ):
                        kept.copy_(new)


@contextmanager
def simulated_device():
    """Gives the list of uploads, downloads and operations that waited."""
    mode = Dispatch()

    class Stream:
        def __init__(self, device=None):
            pass

        def wait_stream(self, other):
            pass  # Operations run in the order in which they are issued.

        def synchronize(self):
            mode.waits.append("wait")

    @contextmanager
    def capture(graph, stream):
        mode.tape = graph.tape
        try:
            yield
        finally:
            mode.tape = None

    cuda = patch.multiple(
        torch.cuda,
        CUDAGraph=Graph,
        graph=capture,
        Stream=Stream,
        current_stream=Stream,
        stream=nullcontext,
        device=nullcontext,
        get_sync_debug_mode=lambda: 0,
        set_sync_debug_mode=lambda mode: None,
    )
    with cuda, Literals(), mode:
        yield mode.waits
