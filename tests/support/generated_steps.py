"""Writes random envs from a grammar, and holds their compiled steps to Python's."""

import random
import re
import textwrap
from pathlib import Path

from twins import Twins

from agentctl.agents.specs.env_engines import EnvEngineReport

_MODULE = """\
import copy, dataclasses, enum, math, random
from collections import OrderedDict, deque, namedtuple
import numpy as np

GAIN, TOTAL = 0.5, 0
SHARED, TABLE, RNG = [1.0, 2.0], {{"a": 1, "b": 2.5}}, random.Random(1)
Pair = namedtuple("Pair", "x y")

class Mode(enum.Enum):
    LOW, HIGH = 1, 2.5

@dataclasses.dataclass
class Record:
    x: float
    y: float = 1.5
    row: list = dataclasses.field(default_factory=list)

class Part:
    scale = 2

    def __init__(self, x, row):
        self.x, self.y, self.row = x, 1, row

    @property
    def half(self):
        return self.x / 2

    @half.setter
    def half(self, value):
        self.x = value * 2

    def push(self, amount=1):
        self.y = (self.y + amount) % 5
        return self.y * self.scale

class Slotted:
    __slots__ = ("x", "y", "row")

    def __init__(self, x, row):
        self.x, self.y, self.row = x, 1, row

def clamp(value, low=-4, *, high=4.0):
    if value < low:
        return low
    return high if value > high else value

def scaler(factor):
    return lambda value: value * factor

class Base:
    limit = 3

    def reward(self, value):
        return value - self.limit

class Middle(Base):
    pass

class Env(Middle):
    def __init__(self):
        self.rng, self.scaled = np.random.default_rng(0), scaler(2)
        self.rate, self.flag, self.name, self.mode = 0.25, True, "a", Mode.LOW
        self.reset()

    def reset(self):
        self.i, self.j, self.x, self.y = 0, 2, 0.5, np.float32(1.5)
        self.u, self.v = np.arange(3.0), np.ones(3, np.float32)
        self.grid = np.arange(9.0).reshape(3, 3)
        self.w = self.grid[1]
        self.a, self.b, self.log = [1, 2, 3], [0.5, 1.5, -1.0], [0.0]
        self.queue, self.seen = deque([1.0], 3), {{1}}
        self.d, self.e = {{"a": 1.0, "b": 2}}, OrderedDict(b=0, a=3.5)
        self.p, self.q = Part(1.0, [1, 2, 3]), Part(2, self.b)
        self.parts = [self.p, Record(0.25, row=[0, 1, 2]), Slotted(3.0, [4, 5, 6])]
        self.pair, self.kept = Pair(1, 2.0), None

    def reward(self, value):
        return super().reward(value) * self.rate

    def helper(self, action, n):
        global TOTAL
        k, m, row, vector, part, table = action, 1.5, self.b, self.w, self.q, self.e
{helper}
        return {helper_result}

    def step(self, action):
        global TOTAL
        k, n, m, row, vector, part, table = 1, action, 0.5, self.a, self.u, self.p, self.d
{body}
        return {result}

def meddle(envs, index, which):
    global GAIN, SHARED
    self, other = envs[index], envs[index - 1]
{changes}
"""
# A name in angle brackets stands for one of its lines. INNER is a block, one level further in.
_GRAMMAR = {
    "int": "action ¦ action ¦ k ¦ self.i ¦ self.j ¦ 1 ¦ 2 ¦ -1 ¦ self.limit",
    "int+": """(<int> + <int>) ¦ (<int> * <int> % 5) ¦ (<int> - <int>) ¦ (<int> // 2) ¦ len(<row>)
        int(<bool>) ¦ min(<int>, <int>) ¦ len(self.log) ¦ len(self.queue) ¦ len(<table>)
        int(self.rng.integers(3)) ¦ RNG.randint(0, 2) ¦ (<int> if <bool> else <int>)""",
    "index": "0 ¦ 1 ¦ -1 ¦ action ¦ self.i % 3 ¦ k % 3 ¦ action - 2",
    "place": """self.x ¦ self.y ¦ n ¦ m ¦ <part>.x ¦ <part>.y ¦ <row>[<index>] ¦ TOTAL
        <vector>[<index>] ¦ <table>[<key>] ¦ self.grid[<index>, <index>] ¦ self.p.half""",
    "num": """<place> ¦ <place> ¦ <place> ¦ <int> ¦ 0.5 ¦ -1.25 ¦ 0 ¦ GAIN ¦ self.rate ¦ Part.scale
        self.mode.value ¦ self.pair.y ¦ self.log[-1] ¦ self.queue[0] ¦ self.queue[-1]""",
    "num+": """(<num> + <num>) ¦ (<num> - <num>) ¦ (<num> * <num>) ¦ (<num> / 4) ¦ (<num> / <num>)
        -<num> ¦ abs(<num>) ¦ max(<num>, <num>) ¦ min(<num>, <num>, <num>) ¦ float(<num>)
        (<num> if <bool> else <num>) ¦ (<num> or <num>) ¦ (<bool> and <num>) ¦ (m := <num>)
        sum(<values>) ¦ max(<values>) ¦ min(<values>, key=lambda z: abs(z - n)) ¦ math.sin(<num>)
        clamp(<num>, high=<num>) ¦ self.scaled(<num>) ¦ self.reward(<num>) ¦ self.p.push(<int>)
        self.q.push() ¦ self.helper(<int> % 3, <num>) ¦ <table>.get(<any_key>, <num>)
        self.rng.normal() ¦ RNG.random() ¦ RNG.gauss(0, 1) ¦ <vector>.sum() ¦ sum(self.log[-2:])
        getattr(<part>, "z", <num>) ¦ (lambda z, y=<num>: z - y)(<num>) ¦ (<num>, <num>)[<bool_>]
        <table>.setdefault(<any_key>, <num>) ¦ next(iter(<values>)) ¦ sorted(<values>)[0]""",
    "bool_": "bool(<bool>)",
    "bool": """<num> < <num> ¦ <num> >= <num> ¦ <int> == <int> ¦ action == 1 ¦ action > 0
        self.flag ¦ self.name == "a" ¦ self.mode is Mode.LOW ¦ self.kept is None""",
    "bool+": """(<bool> and <bool>) ¦ (<bool> or <bool>) ¦ (not <bool>) ¦ (<num> < <num> <= <num>)
        (<row> is <row>) ¦ (<part> is <part>) ¦ (<vector> is <vector>) ¦ (<any_key> in <table>)
        (<int> in self.seen) ¦ (<int> in (0, 2)) ¦ any(z > <num> for z in <values>)
        all([z < <num> for z in <row>]) ¦ isinstance(<num>, float) ¦ hasattr(<part>, "z")
        (k < len(<row>) and <row>[k] > 0)""",
    "key": '"a" ¦ "b" ¦ self.name',
    "any_key": '<key> ¦ "c" ¦ action ¦ (action, 1)',
    "row": "self.a ¦ self.b ¦ row ¦ row ¦ <part>.row",
    "row+": """[<num>, <num>, <num>] ¦ list(<row>) ¦ <row>[:] ¦ <row>[::-1] ¦ copy.copy(<row>)
        [z * <num> for z in <row>] ¦ (<row> if <bool> else <row>) ¦ [*<row>[1:], <num>]""",
    "values": """<row> ¦ <row> ¦ <vector> ¦ self.queue ¦ <table>.values() ¦ SHARED ¦ self.log[-3:]
        self.pair ¦ range(3) ¦ reversed(<row>)""",
    "values+": """(z + <num> for z in <values>) ¦ map(abs, <values>) ¦ [o.x for o in self.parts]
        (y * z for y, z in zip(<values>, <values>)) ¦ (y + z for y, z in enumerate(<values>))""",
    "vector": "self.u ¦ self.v ¦ self.w ¦ vector ¦ vector ¦ self.grid[<index>] ¦ self.grid[:, 0]",
    "vector+": """(<vector> + <vector>) ¦ (<vector> * <num>) ¦ <vector>.copy() ¦ <vector>[::-1]
        np.array([<num>, <num>, 1.0]) ¦ np.clip(<vector>, -2, 2) ¦ np.asarray(<vector>)""",
    "part": "self.p ¦ self.q ¦ part ¦ part ¦ self.parts[<index>]",
    "part+": """Part(<num>, <row>) ¦ Record(<num>, row=<row>) ¦ Slotted(<num>, <row>)
        (<part> if <bool> else <part>)""",
    "table": "self.d ¦ self.e ¦ table ¦ table ¦ TABLE",
    "table+": """{"b": <num>, "a": <num>} ¦ dict(<table>) ¦ {**<table>, "c": <num>} ¦ <table>.copy()
        {y: z + 1 for y, z in <table>.items()} ¦ copy.deepcopy(<table>)""",
    "thing": """<num> ¦ <row> ¦ <vector> ¦ <part> ¦ <table> ¦ <bool> ¦ self.kept ¦ self.name
        f"{<int>}:{self.name}" ¦ self.log[-2:]""",
    "thing+": """(<thing>, <thing>) ¦ [<thing>, <thing>] ¦ {"it": <thing>} ¦ Pair(<thing>, <num>)
        copy.deepcopy([<row>, <vector>])""",
    "assignment": """<place> = clamp(<num>) ¦ <place> = <num> ¦ <place> += <num> ¦ <place> *= 0.5
        <place> = <num> ¦ <place>, <place> = <num>, <num> ¦ <place> = <place> = <num>
        self.i = <int> % 4 ¦ self.j += 1 ¦ k = <int> ¦ n = <num>""",
    "statement": """<assignment> ¦ <assignment> ¦ <assignment> ¦ <assignment> ¦ <alias> ¦ <alias>
        <change> ¦ <change> ¦ <change> ¦ <rare>""",
    "alias": """row = <row> ¦ vector = <vector> ¦ part = <part> ¦ table = <table> ¦ self.a = <row>
        self.u = <vector> ¦ self.w = <vector> ¦ self.d = <table> ¦ <part>.row = <row>
        self.p, self.q = self.q, self.p ¦ self.a, self.b = self.b, self.a ¦ self.kept = <thing>
        self.parts[<index>] = <part> ¦ self.pair = Pair(<num>, y=<num>) ¦ m, *_ = <values>""",
    "change": """self.log.append(<num>) ¦ self.queue.append(<num>) ¦ self.queue.appendleft(<num>)
        self.seen.add(<int>) ¦ self.seen.discard(<int>) ¦ <table>[<any_key>] = <num>
        row.append(<num>); n = row.pop(0) ¦ row.insert(1, row.pop()) ¦ <row>.reverse()
        self.queue.append(<num>); m = self.queue.popleft() ¦ self.queue.rotate(1)
        vector += <vector> ¦ self.u *= 0.5 ¦ <vector>[:] = <vector> ¦ <vector>[1:] = <num>
        <table>.update(a=<num>) ¦ <part>.z = <num> ¦ self.log += [<num>] ¦ self.flag = <bool>
        self.log = self.log[-2:] ¦ self.name = "b" if <bool> else "a" ¦ self.rate = <num>
        self.mode = Mode.HIGH if <bool> else Mode.LOW ¦ SHARED[0] = <num>""",
    "rare": """assert <bool> or <bool> ¦ <table>.pop("c", 0) ¦ <num> ¦ del <row>[0]; row.append(1)
        if <bool> and <bool>: raise ValueError(k) ¦ if <bool>: Part.scale = 3 ¦ <row>.sort()
        if <bool>: return <thing> ¦ if <bool>: return <thing> ¦ if <bool>: self.reset()""",
    "statement+": """if <bool>:INNER ¦ if <bool>:INNER\\nelse:INNER ¦ if <bool>: <assignment>
        if <bool>:\\n    <assignment>\\n    <assignment>\\nelse:\\n    <assignment>
        if <bool>:\\n    <assignment>\\nelif <bool>:\\n    <assignment>\\nelse:\\n    <assignment>
        if <bool>:\\n    <assignment>\\n    if <bool>: <assignment>\\n    <alias>
        for k in range(<int> % 3):INNER ¦ for part in self.parts:INNER
        for m in list(<values>)[:3]:INNER\\n    if <bool>: break\\nelse:INNER
        for k, m in zip(range(3), <values>):\\n    if <bool>: continue\\n    <statement>
        for name, m in <table>.items():\\n    <assignment>
        left = 2\\nwhile left and <bool>:\\n    left -= 1\\n    <statement>
        try:INNER\\nexcept (ZeroDivisionError, IndexError):INNER\\nfinally:\\n    <assignment>
        def inner(z):\\n    <part>.y = z\\n    return z + n\\n<assignment>\\nm = inner(<num>)
        rest = iter(<values>)\\nn = next(rest) if <bool> else 0\\nm = sum(rest)
        match <int>:\\n    case 0 | 2: <assignment>\\n    case _: <statement>""",
}
_CHANGES = """self.reset() ¦ self.reset() ¦ self.reset() ¦ GAIN = -GAIN ¦ GAIN = 2 ¦ SHARED = self.b
    self.rate = np.float32(0.75) ¦ self.rate += 1 ¦ self.flag = not self.flag ¦ self.name = "b"
    self.x = 1 ¦ self.y = True ¦ self.x = float("nan") ¦ self.j = 2**62 ¦ self.i = np.int64(1)
    self.b = self.a ¦ self.q = self.p ¦ self.e = self.d ¦ self.d = TABLE ¦ self.v = self.u
    self.u = self.w[::-1] ¦ self.u = self.grid[:, 1] ¦ self.u = np.arange(3) ¦ self.a = other.a
    self.p = other.q ¦ self.u = other.u ¦ self.rng = other.rng ¦ self.q.__dict__ = vars(self.p)
    self.log = self.a ¦ self.a = tuple(self.a) ¦ self.a = deque(self.a) ¦ self.a.append(4)
    self.d = dict(reversed(self.d.items())) ¦ self.d = vars(self.p) | self.d ¦ self.d["c"] = 7
    self.queue = deque(self.queue, 2) ¦ self.u.flags.writeable = False ¦ self.mode = Mode.HIGH
    Part.scale += 1 ¦ self.p.scale = 0.5 ¦ Base.limit = 1 ¦ Middle.limit = 2 ¦ self.limit = 0
    Middle.reward = lambda self, value: value + 1 ¦ self.reward = abs ¦ Part.z = 4
    Part.push = lambda self, amount=0: amount ¦ Part.y = property(lambda self: 2)
    clamp.__defaults__ = (-1,) ¦ clamp.__kwdefaults__["high"] = 1 ¦ self.scaled = scaler(0.5)
    self.scaled.__closure__[0].cell_contents = 3 ¦ globals()["abs"] = lambda value: value
    self.parts.reverse() ¦ self.parts[2] = self.parts[0] ¦ del self.rate
    self.pair = Pair(0.5, 1)"""
_SYMBOL = re.compile(r"<([a-z_]+)>|INNER")


def _options(text: str) -> list[str]:
    return [each.strip().replace("\\n", "\n") for each in re.split("[¦\n]", text)]


_RULES = {name: _options(text) for name, text in _GRAMMAR.items()}


def _expand(rng: random.Random, name: str, depth: int) -> str:
    """Returns a random text for a name. The lines under `name+` need some depth to be left."""
    goes_deeper = f"{name}+" in _RULES and rng.random() < 0.22 * depth

    def replacement(match: re.Match[str]) -> str:
        if not match[1]:
            return "\n" + _block(rng, rng.randint(1, 2), depth - 1, 1)
        if match[1] == "statement":
            return _expand(rng, rng.choice(["assignment", "alias", "change"]), depth - 1)
        text = _expand(rng, match[1], depth - goes_deeper)
        return f"({text})" if match[1] == "bool" else text

    return _SYMBOL.sub(replacement, rng.choice(_RULES[f"{name}+" if goes_deeper else name]))


def _block(rng: random.Random, count: int, depth: int, level: int) -> str:
    lines = "\n".join(_expand(rng, "statement", depth) for _ in range(count))
    return textwrap.indent(lines, "    " * level)


def source_of(rng: random.Random, n_changes: int) -> str:
    """Returns a module with an `Env`, and `meddle`, which makes one of so many changes to it."""
    while True:
        changes = enumerate(rng.sample(_options(_CHANGES), n_changes))
        parts = {
            "helper": _block(rng, 1, 1, 2),
            "helper_result": _expand(rng, "num", 1),
            "body": _block(rng, rng.randint(2, 6), 2, 2),
            "result": f"{_expand(rng, 'thing', 2)}, n, m",
            "changes": "\n".join(f"    if which == {at}: {line}" for at, line in changes),
        }
        source = _MODULE.format(**parts)
        if "self.helper" not in parts["helper"] + parts["helper_result"] and _is_valid(source):
            return source


def _is_valid(source: str) -> bool:
    """Returns whether Python takes it: the grammar may put `:=` where it must not stand."""
    try:
        compile(source, "", "exec")
    except SyntaxError:
        return False
    return True


def fuzz(seed: int, folder: Path, steps: int, n_changes: int = 5) -> EnvEngineReport:
    """Plays copies of the seed's env, whose file stays in the folder. Raises at a difference."""
    rng, path = random.Random(seed), folder / f"generated_{seed}.py"
    path.write_text(source_of(rng, n_changes))
    n_envs = rng.randint(1, 3)
    twins = Twins(path, n_envs)
    for _ in range(steps):
        index, which = rng.randrange(n_envs), rng.randrange(n_changes)
        if twins.step(index, rng.randrange(3)) or rng.random() < 0.03:
            twins.change(lambda module, envs, index=index: envs[index].reset())
        if rng.random() < 0.04:
            twins.change(lambda module, envs, at=(index, which): module.meddle(envs, *at))
    return twins.function.report()
