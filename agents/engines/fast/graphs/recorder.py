"""Notes the operations that torch performs on some tensors, and on all that is made from them."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from agentctl.agents.engines.fast.graphs.composites import composite_for
from agentctl.agents.engines.fast.graphs.operations import OPERATIONS
from agentctl.agents.engines.fast.graphs.stand_ins import FUNCTIONS
from agentctl.agents.engines.fast.graphs.unsupported import Unsupported

_LIBRARIES = str(Path(torch.__file__).parent), str(Path(__file__).parent), "<"
_CALLERS = str(Path(__file__).parents[1] / "networks")
# These hand a tensor's numbers to Python without any operation.
_ESCAPES = (torch.Tensor.numpy, torch.Tensor.tolist, torch.Tensor.__array__)
_MADE_OF_OTHERS = torch._C.DispatchKey.CompositeImplicitAutograd
_UNMARKED_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
_DEPENDS_ON_DATA = "Python code that depends on a tensor's values"
# Of their first argument, these read only the shape.
_LIKE = frozenset(
    {f"{kind}_like" for kind in ("empty", "zeros", "ones", "full")}
    | {f"new_{kind}" for kind in ("empty", "empty_strided", "zeros", "ones", "full")}
)


class Value(NamedTuple):
    """A tensor as a part of its storage, so that a view of it needs no operation."""

    storage: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


def value_of(tensor: torch.Tensor) -> Value:
    storage, offset = tensor.untyped_storage().data_ptr(), int(tensor.storage_offset())
    return Value(storage, offset, tuple(tensor.shape), tensor.stride(), tensor.dtype)


class Node(NamedTuple):
    """One operation. `constants` has the storages among its arguments that no input affects."""

    name: str
    args: Any
    kwargs: dict[str, Any]
    results: list[Value | None]
    is_in_place: bool
    constants: dict[int, np.ndarray]
    place: str


class Recorder(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Notes what is computed from `inputs`, of which only the `buffers` may be changed."""

    def __init__(self, inputs: Sequence[torch.Tensor], buffers: Sequence[torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._nodes: list[Node] = []
        # A storage is known by its address, so none may be freed.
        self._storages: list[Any] = []
        self._varying: set[int] = set()
        self._buffers = {value_of(tensor).storage for tensor in buffers}
        self._writable = set(self._buffers)
        # Whether it has drawn random numbers, or changed a buffer.
        self.has_effects = False
        self.add_inputs(inputs)

    def add_inputs(self, inputs: Sequence[torch.Tensor]) -> None:
        self._storages += [tensor.untyped_storage() for tensor in inputs]
        self._varying |= {value_of(tensor).storage for tensor in inputs}

    def take_nodes(self) -> list[Node]:
        """Returns the operations since its last call."""
        nodes, self._nodes = self._nodes, []
        return nodes

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Returns False, since skipping torch's compiler would import it, which takes a second."""
        return False

    @contextmanager
    def active(self) -> Iterator[None]:
        """Records the block's operations, with LSTMs and attention taken apart into plain ones."""
        was_fused = torch.backends.mha.get_fastpath_enabled(), torch.backends.mkldnn.enabled
        torch.backends.mha.set_fastpath_enabled(False)
        torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
        try:
            with sdpa_kernel(SDPBackend.MATH), _Escapes(self.varies), self:
                yield
        finally:
            torch.backends.mha.set_fastpath_enabled(was_fused[0])
            torch.backends.mkldnn.enabled = was_fused[1]

    def varies(self, tensor: torch.Tensor) -> bool:
        return bool(tensor.numel()) and value_of(tensor).storage in self._varying

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        # Autograd takes these apart before they get here, but not within a composite.
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _MADE_OF_OTHERS):
            with self:
                return func._op_dk(_MADE_OF_OTHERS, *args, **kwargs)
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        is_view = func.is_view or name in _UNMARKED_VIEWS or torch.Tag.inplace_view in func.tags
        is_in_place = name.endswith("_") and not name.endswith("__") and not is_view
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        is_constant = name in _LIKE or not (is_random or any(map(self.varies, tensors)))
        if is_in_place and args[0].numel() and value_of(args[0]).storage not in self._writable:
            raise _unsupported(f"{name} on an input, a weight or a tensor that is no buffer")
        if any(each.requires_grad and each.is_leaf and not self.varies(each) for each in tensors):
            raise _unsupported("a weight that is not registered with its module")
        if is_view or is_constant:
            return self._keep(func(*args, **kwargs), tensors, is_fresh=name == "lift_fresh")
        if torch.Tag.data_dependent_output in func.tags:
            raise _unsupported(_DEPENDS_ON_DATA)
        self.has_effects |= is_random or (
            is_in_place and value_of(args[0]).storage in self._buffers
        )
        name = name.removesuffix("_") if is_in_place else name
        if composite := composite_for(func, name):
            with self:
                result = composite(*args, **kwargs)
                if result is not NotImplemented:
                    return args[0].copy_(result) if is_in_place else result
        if name not in OPERATIONS or "out" in kwargs or (is_random and not is_in_place):
            raise _unsupported(f"torch's operation {name}")
        return self._note(func, name, args, kwargs, tensors, is_in_place)

    def _note(
        self, func: Any, name: str, args: Any, kwargs: Any, tensors: list[Any], is_in_place: bool
    ) -> Any:
        constants = {value_of(t).storage: _numbers(t) for t in tensors if not self.varies(t)}
        values, named = tree_map_only(torch.Tensor, value_of, (args, kwargs))
        result = self._keep(func(*args, **kwargs), tensors)
        results = [
            None if each is None else value_of(each)
            for each in (result if isinstance(result, tuple | list) else [result])
        ]
        for value in filter(None, results):
            if value.dtype not in (torch.float32, torch.int64, torch.int32, torch.bool):
                raise _unsupported(f"numbers of the type {value.dtype}")
            self._varying.add(value.storage)
        self._nodes.append(Node(name, values, named, results, is_in_place, constants, _place()))
        return result

    def _keep(self, result: Any, given: list[torch.Tensor], *, is_fresh: bool = False) -> Any:
        made = [each for each in tree_leaves(result) if isinstance(each, torch.Tensor)]
        self._storages += [each.untyped_storage() for each in (*given, *made)]
        old = set() if is_fresh else {value_of(tensor).storage for tensor in given}
        self._writable |= {value_of(tensor).storage for tensor in made} - old
        return result


class _Escapes(TorchFunctionMode):
    def __init__(self, varies: Callable[[torch.Tensor], bool]) -> None:
        self._varies = varies

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _ESCAPES and self._varies(args[0]):
            raise _unsupported(_DEPENDS_ON_DATA)
        return FUNCTIONS.get(func, func)(*args, **(kwargs or {}))


def _numbers(tensor: torch.Tensor) -> np.ndarray:
    """Returns a copy of the tensor's whole storage, as floats."""
    size = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.detach().as_strided([size], [1], 0).float().numpy().copy()


def _place() -> str:
    """Returns where the network is, as the end of a sentence: its innermost line, or layer."""
    layer = ""
    for frame, line in traceback.walk_stack(None):
        file, owner = frame.f_code.co_filename, frame.f_locals.get("self")
        if file.startswith(_CALLERS):
            break
        if not file.startswith(_LIBRARIES):
            return f" at {Path(file).name}:{line}"
        if isinstance(owner, torch.nn.Module) and not layer:
            layer = f" in {type(owner).__name__}"
    return layer or " in the backward pass"


def _unsupported(what: str) -> Unsupported:
    return Unsupported(f"{what}{_place()}")
