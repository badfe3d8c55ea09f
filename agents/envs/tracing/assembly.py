"""The code generator, which writes a traced path as a function in LLVM's assembly language."""

import re
from typing import TYPE_CHECKING

from agentctl.agents.envs.tracing import native
from agentctl.agents.envs.tracing.trace import MOVE, Instruction, Node, Role, c_call

if TYPE_CHECKING:
    from agentctl.agents.envs.tracing.machine import Machine, Path

# The words of `Machine.registers`. EPOCH grows by two whenever Python has run.
EXIT, EPOCH, RESULT = range(3)
_PLACEHOLDER = re.compile(r"\$(r|\d+)")
_DECLARATIONS = "\n".join(
    [
        "declare void @llvm.memmove.p0i8.p0i8.i64(i8*, i8*, i64, i1)",
        "declare float @llvm.fabs.f32(float)\ndeclare double @llvm.fabs.f64(double)",
        *(
            f"declare {{{kind}, i1}} @llvm.{sign}{name}.with.overflow.{kind}({kind}, {kind})"
            for kind in ("i8", "i16", "i32", "i64")
            for sign in "su"
            for name in ("add", "sub", "mul")
        ),
    ]
)
# `row` is a kernel. It returns 0 for a result of None, and otherwise leaves Python to call `take`.
ENTRIES = """
define i64 @row(i64 %cache) {{
  call i32 inttoptr (i64 {clear_errors} to i32 ()*)()
  %root = load i64 (i64)*, i64 (i64)** inttoptr (i64 {links} to i64 (i64)**)
  %result = call i64 %root(i64 %cache)
  %is_none = icmp eq i64 %result, {none}
  br i1 %is_none, label %none, label %other
none:
  call void inttoptr (i64 {release} to void (i64)*)(i64 %result)
  ret i64 0
other:
  store i64 %result, i64* inttoptr (i64 {result} to i64*)
  ret i64 1
}}
define i64 @take() {{
  %result = load i64, i64* inttoptr (i64 {result} to i64*)
  store i64 0, i64* inttoptr (i64 {result} to i64*)
  %has_result = icmp ne i64 %result, 0
  br i1 %has_result, label %done, label %missed
done:
  ret i64 %result
missed:
  call void inttoptr (i64 {hold} to void (i64)*)(i64 {missed})
  ret i64 {missed}
}}
define i64 @call(i64 %arguments) {{
  store i64 %arguments, i64* inttoptr (i64 {cache} to i64*)
  %old = load i64, i64* inttoptr (i64 {epoch} to i64*)
  %new = add i64 %old, 2
  store i64 %new, i64* inttoptr (i64 {epoch} to i64*)
  %status = call i64 @row(i64 {cache})
  %is_none = icmp eq i64 %status, 0
  br i1 %is_none, label %none, label %other
none:
  call void inttoptr (i64 {hold} to void (i64)*)(i64 {none})
  ret i64 {none}
other:
  %result = call i64 @take()
  ret i64 %result
}}
"""


class PathWriter:
    """Writes the text of one path's function."""

    def __init__(self, machine: "Machine", path: "Path", prefix: str = "v") -> None:
        self._machine, self._path, self._prefix = machine, path, prefix
        self._instructions, self.lines = path.traced.instructions, list[str]()
        # The names of the results that the present block has.
        self._names: dict[int, str] = {}
        self._exit = _at(machine.register(EXIT))

    def function(self, start: int, stamp: int) -> str:
        machine, path, lines = self._machine, self._path, self.lines
        own = list(enumerate(self._instructions))[start:]
        # The stamp is the epoch if the fixed guards have held in it, and one more if they have not.
        self._start, self._fixed_exit = start, machine.new_exit(path, start, Role.VALUE)
        lines += [
            f"store i64 {self._fixed_exit}, {self._exit}",
            f"%epoch = load i64, {_at(machine.register(EPOCH))}",
            f"%stamp.a = add i64 %cache, {stamp}\n%stamp.p = inttoptr i64 %stamp.a to i64*",
            "%stamp = load i64, i64* %stamp.p\n%age = sub i64 %stamp, %epoch",
            "switch i64 %age, label %cold [i64 0, label %warm i64 1, label %leave]\ncold:",
            "%failed = add i64 %epoch, 1\nstore i64 %failed, i64* %stamp.p",
        ]
        for index, instruction in own:
            if instruction.is_fixed:
                self._write(index, instruction)
        lines.append("store i64 %epoch, i64* %stamp.p\nbr label %warm\nwarm:")
        self._names = {}
        for index, instruction in own:
            if not instruction.is_fixed:
                self._write(index, instruction)
        result = self._name(path.traced.result)
        lines.append(c_call("Py_IncRef", "", ["i64"]).replace("$0", result))
        self.clean_up(len(self._instructions), undo=False)
        lines += [
            f"store i64 0, {self._exit}\nret i64 {result}",
            f"leave:\n%exit = load i64, {self._exit}\n%link.a = mul i64 %exit, {native.WORD}",
            f"%link.b = add i64 %link.a, {native.data_of(machine.links)}",
            "%link.p = inttoptr i64 %link.b to i64*\n%link = load i64, i64* %link.p",
            "%is_linked = icmp ne i64 %link, 0\nbr i1 %is_linked, label %go_on, label %stop",
            "go_on:\n%next = inttoptr i64 %link to i64 (i64)*",
            "%result = musttail call i64 %next(i64 %cache)\nret i64 %result",
            "stop:\nret i64 0",
        ]
        body = "\n".join(lines)
        return f"{_DECLARATIONS}\ndefine i64 @path{path.number}(i64 %cache) {{\n{body}\n}}"

    def clean_up(self, end: int, *, undo: bool) -> list[str]:
        for index, instruction in self._path.to_clean(end):
            if instruction.role is Role.OWN:
                self._text(c_call("Py_DecRef", "", ["i64"]), (index,), "")
            elif undo:
                copy, memory, size = instruction.operands
                self._text(MOVE, (memory, copy, size), f"undo{index}")
        return self.lines

    def _write(self, index: int, instruction: Instruction) -> None:
        text, kind, operands, role, is_fixed = instruction
        name, lines = f"v{index}", self.lines
        if role in (Role.GUARD, Role.RAISE, Role.COMMIT):
            if not is_fixed or role is Role.RAISE:
                # A fixed instruction runs ahead of all others of its piece.
                at = self._start if is_fixed else index
                lines.append(
                    f"store i64 {self._machine.new_exit(self._path, at, role)}, {self._exit}"
                )
            if role is Role.COMMIT:
                self._count_down()
                return
            condition, way_out = (
                self._name(operands[0]),
                "%leave" if role is Role.GUARD else "%stop",
            )
            targets = (f"%{name}", way_out) if text == "true" else (way_out, f"%{name}")
            lines.append(f"br i1 {condition}, label {targets[0]}, label {targets[1]}\n{name}:")
            if is_fixed and role is Role.RAISE:
                lines.append(f"store i64 {self._fixed_exit}, {self._exit}")
            return
        if kind:
            head, _, last = text.rpartition("\n")
            text = f"{head}\n%$r = {last}"
        self._text(text, operands, name)
        if kind:
            self._names[index] = f"%{name}"
            lines.append(f"store {kind} %{name}, {self._slot(index, f'{name}.to')}")

    def _count_down(self) -> None:
        allowance = _at(native.data_of(self._machine.allowances) + native.WORD * self._path.number)
        self.lines += [
            f"%allowed = load i64, {allowance}\n%is_due = icmp eq i64 %allowed, 0",
            "br i1 %is_due, label %stop, label %commit\ncommit:",
            f"%left = sub i64 %allowed, 1\nstore i64 %left, {allowance}",
        ]

    def _text(self, text: str, operands: tuple[Node, ...], name: str) -> None:
        names = list(map(self._name, operands))
        self.lines.append(
            _PLACEHOLDER.sub(lambda m: name if m[1] == "r" else names[int(m[1])], text)
        )

    def _name(self, node: Node) -> str:
        if isinstance(node, str):
            return node
        if node not in self._names:
            name = self._names[node] = f"%{self._prefix}{node}.at{len(self.lines)}"
            slot = self._slot(node, name[1:])
            self.lines.append(f"{name} = load {self._instructions[node].type}, {slot}")
        return self._names[node]

    def _slot(self, index: int, name: str) -> str:
        kind, slot = self._instructions[index].type, self._path.slots[index]
        if not self._instructions[index].is_fixed:
            return _at(slot, kind)
        self.lines.append(
            f"%{name}.a = add i64 %cache, {slot}\n%{name}.p = inttoptr i64 %{name}.a to {kind}*"
        )
        return f"{kind}* %{name}.p"


def _at(address: int, kind: str = "i64") -> str:
    return f"{kind}* inttoptr (i64 {address} to {kind}*)"
