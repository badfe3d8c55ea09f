"""Says why a user's callback would not see on the fast engine what it sees under SB3.

The fast engine keeps the weights outside the model, and has other local variables. So a callback's
source is read, and it passes only if all that it reaches from `self` is known to be the same.
"""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

LOCALS = ("new_obs", "actions", "rewards", "dones", "infos", "total_timesteps", "tb_log_name")
MODEL_ATTRIBUTES = ("num_timesteps", "n_envs", "env", "get_env", "logger", "ep_info_buffer")
# The fast engine gives the logger none of SB3's own values, so nothing may read from it.
LOGGER_METHODS = ("record", "record_mean", "dump")
# What leads from a callback to more than its own attributes.
_WAYS_OUT = ("model", "logger", "locals", "globals", "parent", "__dict__")


def callback_obstacle(callback: BaseCallback) -> str | None:
    """The end of a sentence that begins with "The fast engine", or None."""
    name = type(callback).__name__
    for base in type(callback).__mro__:
        if base in BaseCallback.__mro__:
            continue
        for function in _functions(base):
            try:
                tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
            except (OSError, TypeError, SyntaxError):
                return f"cannot read the source of the callback {name}"
            if use := next(_uncovered_uses(tree), None):
                return f"does not cover the callback {name}, which uses {use}"
    return None


def _functions(kind: type) -> Iterator[Any]:
    for member in vars(kind).values():
        parts = [getattr(member, name, None) for name in ("fget", "fset", "func", "__wrapped__")]
        if not isinstance(member, staticmethod | classmethod):
            yield from filter(inspect.isfunction, [member, *parts])


def _uncovered_uses(tree: ast.Module) -> Iterator[str]:
    function = tree.body[0]
    if not isinstance(function, ast.FunctionDef) or not function.args.args:
        yield "a method that is no plain def"
        return
    own, *others = [argument.arg for argument in function.args.args]
    # SB3 passes these methods the model or its locals directly.
    if others and function.name in (
        "init_callback",
        "on_training_start",
        "update_locals",
        "update_child_locals",
    ):
        yield f"its own {function.name}"
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    for node, parent in parents.items():
        if not (isinstance(node, ast.Name) and node.id == own):
            continue
        if not isinstance(parent, ast.Attribute):
            if not _is_initialising(parent):
                yield ast.unparse(parent).splitlines()[0][:60]
        elif parent.attr in _WAYS_OUT and not _is_covered(parent, parents):
            outer = parents[parent]
            if getattr(outer, "attr", "") == "logger" and isinstance(parents[outer], ast.Attribute):
                outer = parents[outer]
            yield ast.unparse(outer if isinstance(outer, ast.Attribute | ast.Subscript) else parent)


def _is_initialising(node: ast.AST) -> bool:
    """Whether it is `super(Class, self)` or `Base.__init__(self)`."""
    called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
    return called == "super" or called.endswith(".__init__")


def _is_covered(node: ast.Attribute, parents: dict[ast.AST, ast.AST]) -> bool:
    use, key = parents[node], None
    if node.attr in ("model", "logger"):
        if not (isinstance(use, ast.Attribute) and isinstance(use.ctx, ast.Load)):
            return False
        covered = MODEL_ATTRIBUTES if node.attr == "model" else LOGGER_METHODS
        return use.attr in covered and (use.attr != "logger" or _is_covered(use, parents))
    if isinstance(use, ast.Subscript) and isinstance(use.ctx, ast.Load):
        key = use.slice
    elif isinstance(use, ast.Compare) and isinstance(use.ops[0], ast.In | ast.NotIn):
        key = use.left
    elif isinstance(use, ast.Attribute) and use.attr == "get":
        key = next(iter(getattr(parents[use], "args", ())), None)
    return node.attr == "locals" and isinstance(key, ast.Constant) and key.value in LOCALS
