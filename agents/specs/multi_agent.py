"""Who plays whom in an env with several agents: policies, opponents and sides, by name alone."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated, Any

from agentctl.agents.errors import SpecError, listed
from agentctl.agents.specs import parsers
from agentctl.agents.specs.algorithms import ALGORITHMS
from agentctl.agents.specs.options import SEVERAL_AGENTS, Option
from agentctl.agents.specs.recipes import AgentRecipe, ModelInput
from agentctl.agents.specs.stored import Stored

ALGOS = tuple(name for name, row in ALGORITHMS.items() if row.is_fast)
RANDOM, NONE, SEPARATE, SHARED = "random", "none", "separate", "shared"
RESULT_RATES = ("win_rate", "draw_rate", "loss_rate")
MAX_NAME_LENGTH = 50
# A policy's name is also that of its folder in a checkpoint.
_POLICY_NAME = re.compile(rf"\w[\w-]{{0,{MAX_NAME_LENGTH - 1}}}", re.ASCII)


@dataclass(frozen=True)
class Opponent(Stored):
    """A model that does not learn, or without one random play, and the agents that it plays."""

    ALWAYS_STORED = ("agents", "model", "agent")

    # A pattern. Without one, it plays whichever side the run's own model does not.
    agents: str = ""
    model: ModelInput | None = None
    agent: AgentRecipe | None = None

    def __str__(self) -> str:
        """The text that `--opponent` takes."""
        who = f"{self.model.run[:8]}@{self.model.checkpoint}" if self.model else RANDOM
        return f"{self.agents}={who}" if self.agents else who

    @property
    def identity(self) -> list[str]:
        """What a protocol hashes of it, which no name of a run or a checkpoint changes."""
        return [self.agents, self.model.sha256 if self.model else RANDOM]


# For one episode: the opponent of each agent that the run's own model does not play.
Lineup = Mapping[str, Opponent]


def split_opponent(text: str) -> tuple[str, str]:
    """Reads [PATTERN=]WHO."""
    pattern, equals, who = (part.strip() for part in text.rpartition("="))
    if not who or (equals and not pattern):
        raise ValueError(f"expected random, RUN or PATTERN=RUN, not {text!r}")
    return pattern, who.lower() if who.lower() in (RANDOM, NONE) else who


def opponent_texts(value: Any) -> list[str]:
    """The option's parser. Unlike in other lists, `none` stays: it also turns the default off."""
    items = value if isinstance(value, list | tuple) else [value]
    pairs = [split_opponent(parsers.text(item)) for item in items]
    if any(who == NONE for _, who in pairs) and pairs != [("", NONE)]:
        raise ValueError("none stands alone, without a pattern or another opponent")
    if sum(not pattern for pattern, _ in pairs) > 1:
        raise ValueError("of several opponents, say which agents each plays, as in 'PATTERN=RUN'")
    return [f"{pattern}={who}".removeprefix("=") for pattern, who in pairs]


def policy_map_texts(value: Any) -> list[str]:
    """The option's parser. Equal requests give equal texts."""
    texts = []
    for text in parsers.texts(value):
        pattern, _, name = (part.strip() for part in text.rpartition("="))
        if not pattern and name.lower() != SEPARATE:
            raise ValueError(f"expected PATTERN=POLICY or {SEPARATE}, not {text!r}")
        if not _POLICY_NAME.fullmatch(name):
            raise ValueError(
                f"a policy's name has up to {MAX_NAME_LENGTH} ASCII letters, digits, _ and -, "
                f"unlike {name!r}"
            )
        texts.append(f"{pattern}={name}" if pattern else SEPARATE)
    return texts


Opponents = Annotated[
    tuple[Opponent, ...],
    Option(
        opponent_texts,
        "WHO",
        "Who plays the other side: random, RUN, 'PATTERN=RUN' or none.",
        SEVERAL_AGENTS,
        flag="--opponent",
        is_repeatable=True,
        can_name_code=False,
        read_from="opponent_texts",
    ),
]


def validate_opponents(opponents: Sequence[Opponent]) -> None:
    """Raises if a spec from elsewhere holds opponents that no flag could have given."""
    opponent_texts([str(opponent) for opponent in opponents])
    for opponent in opponents:
        if (opponent.model is None) != (opponent.agent is None):
            raise ValueError("an opponent has a model without its settings")
        if opponent.agent:
            opponent.agent.validate()


def are_all_random(opponents: Iterable[Opponent]) -> bool:
    """If not, actions are sampled by default: two deterministic models would repeat one game."""
    return not any(opponent.model for opponent in opponents)


def lineups(agents: Sequence[str], opponents: Sequence[Opponent]) -> list[Lineup]:
    """The lineups that episodes take in turn: one for each side that the run's model plays."""
    fixed: dict[str, Opponent] = {}
    for opponent in (opponent for opponent in opponents if opponent.agents):
        for agent in _matching("--opponent", opponent.agents, agents):
            if fixed.setdefault(agent, opponent) != opponent:
                raise SpecError(f"--opponent: both {fixed[agent]} and {opponent} claim {agent}.")
    free = [agent for agent in agents if agent not in fixed]
    other_side = next((opponent for opponent in opponents if not opponent.agents), None)
    if len(free) < (2 if other_side else 1):
        raise SpecError(f"--opponent leaves the model no agent. There are {listed(agents)}.")
    if other_side is None:
        return [fixed]
    return [fixed | dict.fromkeys(others, other_side) for others in other_sides(free)]


def own_agents(agents: Sequence[str], opponents: Sequence[Opponent]) -> list[str]:
    """The agents that the run's own model plays, in at least some episodes."""
    planned = lineups(agents, opponents)
    return [agent for agent in agents if any(agent not in lineup for lineup in planned)]


def other_sides(agents: Sequence[str]) -> list[list[str]]:
    """For each side, the agents that are not on it.

    Names that differ only in a last number make a side, unless all do: then each agent is one.
    """
    side = _team if len(set(map(_team, agents))) > 1 else str
    names = dict.fromkeys(map(side, agents))
    return [[agent for agent in agents if side(agent) != name] for name in names]


def group_agents(
    agents: Sequence[str],
    learning: Sequence[str],
    policy_map: Sequence[str],
    can_share: Callable[[str, str], bool],
) -> dict[str, list[str]]:
    """Each policy's `learning` agents. The first match counts, and the rest share if they can."""
    named: dict[str, str] = {}
    for pattern, _, name in (text.rpartition("=") for text in policy_map if text != SEPARATE):
        named = dict.fromkeys(_matching("--policy-map", pattern, agents), name) | named
    groups: dict[str, list[str]] = {}
    unnamed: list[list[str]] = []
    for agent in learning:
        fitting = (g for g in unnamed if SEPARATE not in policy_map and can_share(g[0], agent))
        if agent in named:
            groups.setdefault(named[agent], []).append(agent)
        elif group := next(fitting, None):
            group.append(agent)
        else:
            unnamed.append([agent])
    if len({name.lower() for name in groups}) < len(groups):
        raise SpecError("--policy-map: two policies' names differ only in upper and lower case.")
    for group in unnamed:
        is_only = len(unnamed) == 1 and not policy_map
        is_team = len(group) > 1 and len(set(map(_team, group))) == 1
        wanted = SHARED if is_only else _team(group[0]) if is_team else group[0]
        groups[_free_name(wanted, groups)] = group
    return groups


def _free_name(wanted: str, taken: Iterable[str]) -> str:
    base = name = re.sub(r"\W", "_", wanted, flags=re.ASCII)[: MAX_NAME_LENGTH - 5] or SHARED
    lower, number = {other.lower() for other in taken}, 1
    while name.lower() in lower:
        number += 1
        name = f"{base}_{number}"
    return name


def _team(agent: str) -> str:
    return re.sub(r"[_ -]?\d+$", "", agent)


def _matching(flag: str, pattern: str, agents: Sequence[str]) -> list[str]:
    if found := [agent for agent in agents if agent == pattern or fnmatchcase(agent, pattern)]:
        return found
    raise SpecError(f"{flag}: {pattern!r} matches none of the agents {listed(agents)}.")
