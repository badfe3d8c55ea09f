"""Gets and sets attributes, by Python's rules for objects, classes and modules."""

import enum
import random
import types
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from agentctl.agents.envs.tracing import arrays, containers, scalars
from agentctl.agents.envs.tracing.boxing import StandIn
from agentctl.agents.envs.tracing.library.frames import stand_ins
from agentctl.agents.envs.tracing.reading import (
    GENERATORS,
    class_member,
    fixed_member,
    look_up,
    read,
    read_known,
    real_member,
    table_at,
    write,
)
from agentctl.agents.envs.tracing.real_calls import adopted
from agentctl.agents.envs.tracing.trace import Trace, Unsupported
from agentctl.agents.envs.tracing.values import (
    MISSING,
    Array,
    Function,
    Instance,
    Method,
    Number,
    Opaque,
    Sequence,
    Table,
    Traced,
)

# The operators that these have from C treat an object as `object` does.
_PLAIN_BASES = (object, types.SimpleNamespace, random.Random.__base__)
_ENUM_FIELDS = {"name": "_name_", "value": "_value_"}


@dataclass(eq=False)
class Super(Traced):
    """What `super()` gives in a method of the class `after`."""

    after: type
    owner: Any


def type_of(t: Trace, value: Any) -> type:
    if scalars.is_number(value):
        return type(scalars.real_of(scalars.settled(t, value)))
    if isinstance(value, Sequence | Table | Instance):
        return value.kind
    if isinstance(value, Array | Opaque | Function):
        return type(value.real)
    if isinstance(value, Traced):
        raise Unsupported("asks what a function or an iterator is")
    return type(value)


def true_type_of(t: Trace, value: Any) -> type:
    """Returns the type for the step's own eyes."""
    if issubclass(kind := type_of(t, value), StandIn):
        raise Unsupported("asks for the type of a part of a pandas object")
    return kind


def module_table(t: Trace, variables: dict[str, Any]) -> Table:
    return table_at(t, t.pointer(variables), variables)


def special_method(t: Trace, owner: Any, name: str) -> Any:
    """Returns the method for an operator, if the owner's class has one that is in Python."""
    if isinstance(owner := _with_stand_in(t, owner), Instance):
        member = class_member(t, owner.kind, name)
        is_plain = member is MISSING or getattr(member, "__objclass__", None) in _PLAIN_BASES
        if not (is_plain or isinstance(member, Function)):
            raise Unsupported(f"uses an object whose {name} is no function")
    elif isinstance(owner, enum.Enum | tuple):
        found = getattr(type(owner), name, None)
        is_own = isinstance(found, types.FunctionType) and found.__module__ != "enum"
        member = class_member(t, type(owner), name) if is_own else None
    else:
        return None
    return Method(owner, member) if isinstance(member, Function) else None


def get_attribute(t: Trace, owner: Any, name: str) -> Any:
    """Returns the attribute's value, or MISSING."""
    if isinstance(owner := _with_stand_in(t, owner), Super):
        return _of_super(t, owner, name)
    if isinstance(owner, types.ModuleType):
        if (found := look_up(t, _variables_of(t, owner), name)) is MISSING:
            raise Unsupported(f"misses {name} in a module")
        return found
    if isinstance(owner, type):
        return _of_class(t, owner, name)
    if name == "__class__":
        return true_type_of(t, owner)
    kind = type_of(t, owner := scalars.settled(t, owner))
    if kind in GENERATORS and name != "gauss_next" and callable(getattr(kind, name, None)):
        return Method(owner, name)
    if isinstance(owner, Instance):
        return _of_instance(t, owner, name)
    if isinstance(owner, enum.Enum):
        return _of_enum(t, owner, name)
    if isinstance(owner, tuple) and not hasattr(tuple, name):
        if type(real_member(kind, name)).__name__ == "_tuplegetter":
            _, (index, _) = fixed_member(t, kind, name).__reduce__()
            return owner[index]
        return _bound(t, class_member(t, kind, name), owner)
    return _of_builtin(t, owner, kind, name)


def set_attribute(t: Trace, owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, types.ModuleType):
        write(t, _variables_of(t, owner), name, value)
    elif not isinstance(owner, Instance):
        raise Unsupported(f"sets an attribute of a {type_of(t, owner).__name__}")
    elif method := special_method(t, owner, "__setattr__"):
        t.call(method, name, value)
    else:
        set_plainly(t, owner, name, value)


def set_plainly(t: Trace, owner: Instance, name: str, value: Any) -> None:
    """Does what `object.__setattr__` does."""
    member = class_member(t, owner.kind, name)
    if type(member) is property:
        t.call(read_known(t, member.fset), owner, value)
    elif _overrides(member):
        raise Unsupported(f"sets {name} through a descriptor")
    else:
        write(t, owner.attributes, name, value)


def _variables_of(t: Trace, module: types.ModuleType) -> Table:
    if type(module) is not types.ModuleType:
        raise Unsupported("uses a module that has a class of its own")
    return module_table(t, vars(module))


def _of_super(t: Trace, proxy: Super, name: str) -> Any:
    order = type_of(t, proxy.owner).__mro__
    for base in order[order.index(proxy.after) + 1 :]:
        if name in vars(base):
            return _bound(t, class_member(t, base, name), proxy.owner)
        # A class that is passed over may get such a member later.
        fixed_member(t, base, name)
    raise Unsupported(f"misses {name} in the base classes")


def _of_enum(t: Trace, owner: enum.Enum, name: str) -> Any:
    """Returns an attribute of a member, which is a constant while what it holds may change."""
    kind, attributes = type(owner), module_table(t, vars(owner))
    if name in _ENUM_FIELDS and fixed_member(t, kind, name) is vars(enum.Enum)[name]:
        return look_up(t, attributes, _ENUM_FIELDS[name])
    member = class_member(t, kind, name)
    if not _overrides(member) and (own := look_up(t, attributes, name)) is not MISSING:
        return own
    if member is MISSING and hasattr(owner, name):
        raise Unsupported(f"reads {name} of a {kind.__name__}")
    return _bound(t, member, owner)


def _of_instance(t: Trace, owner: Instance, name: str) -> Any:
    if special_method(t, owner, "__getattribute__"):
        raise Unsupported("uses an object that has __getattribute__")
    if name == "__dict__" and owner.node is not None:
        return owner.attributes
    member = class_member(t, owner.kind, name)
    if not _overrides(member):
        if (own := look_up(t, owner.attributes, name)) is not MISSING:
            return own
        if member is MISSING and (method := special_method(t, owner, "__getattr__")):
            return t.call(method, name)
    return _bound(t, member, owner)


def _of_class(t: Trace, kind: type, name: str) -> Any:
    is_member = isinstance(kind, enum.EnumType) and name in kind.__members__
    if is_member or name == "__name__":
        return getattr(kind, name)
    member = class_member(t, kind, name)
    if _overrides(real_member(type(kind), name)) or (member is MISSING and hasattr(kind, name)):
        raise Unsupported(f"reads {name} of a metaclass")
    is_unbound = type(member) in (property, types.WrapperDescriptorType, types.MethodDescriptorType)
    return member if is_unbound or isinstance(member, Function) else _bound(t, member, None, kind)


def _bound(t: Trace, member: Any, owner: Any, kind: type | None = None) -> Any:
    """Returns what a class's member is as an attribute of an object, or of the class `kind`."""
    if isinstance(member, Function | types.WrapperDescriptorType):
        return Method(owner, member)
    if type(member) is property:
        return t.call(read_known(t, member.fget), owner)
    if type(member) is staticmethod:
        return read_known(t, member.__func__)
    if type(member) is classmethod and isinstance(member.__func__, types.FunctionType):
        return Method(type_of(t, owner) if kind is None else kind, read_known(t, member.__func__))
    if _is_descriptor(member, "__get__"):
        raise Unsupported(f"uses a {type(getattr(member, 'real', member)).__name__}")
    return member


def _overrides(member: Any) -> bool:
    """Returns whether a class's member comes before what an object holds under its name."""
    return _is_descriptor(member, "__set__") or _is_descriptor(member, "__delete__")


def _is_descriptor(member: Any, method: str) -> bool:
    real = member.real if isinstance(member, Opaque | Instance) else member
    return hasattr(type(real), method)


def _of_builtin(t: Trace, owner: Any, kind: type, name: str) -> Any:
    is_numpy = issubclass(kind, np.ndarray | np.generic)
    if isinstance(owner, Opaque) and kind is not str:
        raise Unsupported(f"uses a {kind.__name__}")
    if isinstance(owner, Function):
        raise Unsupported("reads an attribute of a function")
    if isinstance(owner, Array) and name in ("shape", "size", "T"):
        real = owner.real
        if name == "shape":
            return (arrays.length_of(owner), *real.shape[1:]) if real.ndim else ()
        if name == "size" and real.ndim == 1:
            return arrays.length_of(owner)
        return (
            arrays.view(t, owner, real.T)
            if name == "T"
            else int(np.prod(arrays.shape_of(t, owner)))
        )
    if is_numpy and name in ("shape", "size", "ndim", "dtype"):
        return getattr(owner.real if isinstance(owner, Array | Number) else owner, name)
    if kind is slice and name in ("start", "stop", "step"):
        return getattr(owner, name)
    if kind is deque and name == "maxlen":
        return containers.limit_of(t, owner)
    member = getattr(kind, name, MISSING)
    if isinstance(member, types.MethodDescriptorType | types.WrapperDescriptorType):
        return Method(owner, name)
    if not isinstance(owner, Traced) and not isinstance(owner, tuple):
        return adopted(t, getattr(owner, name)) if hasattr(owner, name) else MISSING
    if member is MISSING and not kind.__dictoffset__:
        return MISSING
    raise Unsupported(f"reads {name} of a {kind.__name__}")


def _with_stand_in(t: Trace, value: Any) -> Any:
    """Returns the value, or for a frame or a series the object that stands for it."""
    if not (isinstance(value, Opaque) and stand_ins.is_pandas(value.real)):
        return value
    real = stand_ins.stand_in(value.real)
    node = t.borrow("PyObject_CallOneArg", t.pointer(stand_ins.stand_in), value.node)
    return read(t, node, real)
