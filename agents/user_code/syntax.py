"""Reads a module's source without running it: what it imports, and a hash of what it does."""

import ast
import hashlib
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

# Fields that say how code was written, not what it does.
_COSMETIC = ("ctx", "kind", "type_comment", "type_ignores")
_NEVER_TRUE = ("TYPE_CHECKING", "typing.TYPE_CHECKING")
_ONLY_IN_A_SCRIPT = "__name__ == '__main__'"
SCRIPT_PATH = "__main__.py"


def fingerprint(path: str, content: bytes) -> str:
    """A hash that comments, docstrings, formatting, line endings and Python's version leave alone.

    Stored identifiers depend on it, so it can never change.
    """
    return _read(path, content)[0]


def imported_names(path: str, content: bytes) -> tuple[str, ...]:
    """Every name that the file imports anywhere. That of `from a import b` may be no module."""
    return _read(path, content)[1]


def registers(env_id: str, content: bytes) -> bool:
    """Whether importing this source calls `register` with that id, written out."""
    tree = parse(content) if env_id.encode() in content else None
    pending: list[ast.AST] = [tree] if tree else []
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "register":
            # PettingZoo's takes the id second.
            given = [*node.args[:2], *(word.value for word in node.keywords if word.arg == "id")]
            if any(isinstance(value, ast.Constant) and value.value == env_id for value in given):
                return True
        if not isinstance(node, ast.FunctionDef | ast.Lambda):
            pending += ast.iter_child_nodes(node)
    return False


def statements_run(path: str, tree: ast.Module) -> list[ast.stmt]:
    """Returns the statements at the top of a module that do something when it is loaded."""
    return _effective(tree.body, is_script=path == SCRIPT_PATH)


@lru_cache(maxsize=4096)
def _read(path: str, content: bytes) -> tuple[str, tuple[str, ...]]:
    tree = parse(content) if path.endswith(".py") else None
    if tree is None:
        is_text = b"\0" not in content
        return hashlib.sha256(
            content.replace(b"\r\n", b"\n") if is_text else content
        ).hexdigest(), ()
    digest, names = hashlib.sha256(), []
    for item in _tokens(tree, is_script=path == SCRIPT_PATH):
        if isinstance(item, str):
            digest.update(f"{item}\n".encode())
        else:
            names += _names(item, path)
    return digest.hexdigest(), tuple(dict.fromkeys(names))


@lru_cache(maxsize=16)
def parse(content: bytes) -> ast.Module | None:
    """Returns a module's tree, which is shared and must not be changed. None if it is no Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(content)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _tokens(tree: ast.AST, *, is_script: bool) -> Iterator[str | ast.Import | ast.ImportFrom]:
    """The tree as text, with each import statement as it is met.

    `ast.dump` would not do: each Python adds fields, which are empty where they are not used.
    """
    pending: list[Any] = [tree]
    while pending:
        node = pending.pop()
        if not isinstance(node, ast.AST):
            yield node
            continue
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield node
        yield f"({type(node).__name__}"
        pending.append(")")
        for name, value in sorted(ast.iter_fields(node), reverse=True):
            items = value if isinstance(value, list) else [] if value is None else [value]
            if isinstance(node, ast.JoinedStr):
                # Python 3.12 leaves empty pieces of text in some f-strings.
                items = [item for item in items if getattr(item, "value", None) != ""]
            items = _effective(items, is_script)
            if items and name not in _COSMETIC:
                pending += [i if isinstance(i, ast.AST) else ascii(i) for i in reversed(items)]
                pending.append(f".{name}")


def _effective(items: list[Any], is_script: bool) -> list[Any]:
    """Leaves out docstrings, `pass`, and the blocks that importing the module never runs."""
    unrun = _NEVER_TRUE if is_script else (*_NEVER_TRUE, _ONLY_IN_A_SCRIPT)
    kept = []
    for item in items:
        if isinstance(item, ast.If) and _short_test(item.test) in unrun:
            kept += _effective(item.orelse, is_script)
        elif not isinstance(item, ast.Pass) and not _is_bare_constant(item):
            kept.append(item)
    return kept


def _is_bare_constant(item: Any) -> bool:
    return isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant)


def _short_test(test: ast.expr) -> str:
    subject = test.left if isinstance(test, ast.Compare) else test
    name = getattr(subject, "id", None) or getattr(subject, "attr", None)
    return ast.unparse(test) if name in ("__name__", "TYPE_CHECKING") else ""


def _names(statement: ast.Import | ast.ImportFrom, path: str) -> list[str]:
    if isinstance(statement, ast.Import):
        return [alias.name for alias in statement.names]
    package = path.split("/")[: -statement.level] if statement.level else []
    base = ".".join([*package, *filter(None, [statement.module])])
    return [base, *(f"{base}.{alias.name}" for alias in statement.names)] if base else []
