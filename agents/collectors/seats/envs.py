"""PettingZoo's parallel and turn-based APIs as one, which tells each agent its own steps.

An env step is one call of `step` with an action: of all live agents at once, or one move of a
turn-based game. The call with None that removes a dead agent is no step.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from gymnasium.envs.registration import EnvSpec
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

from agentctl.agents.collectors.seats.turn_rewards import TurnRewards, add_rewards
from agentctl.agents.envs.calls import apply_calls
from agentctl.agents.envs.factory import create, wrap
from agentctl.agents.envs.info_tally import InfoTally, as_number, episode_info
from agentctl.agents.envs.shutdown import close_in_time
from agentctl.agents.envs.values import StepError, copied
from agentctl.agents.errors import SpecError, describe
from agentctl.agents.events import AgentOutcome, Outcome
from agentctl.agents.specs.info_keys import IS_SUCCESS
from agentctl.agents.specs.literals import parse_call
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.user_code.imports import import_object

MASK = "action_mask"
TERMINATED, TRUNCATED = "terminated", "truncated"


class AgentSpaces(NamedTuple):
    """An agent's spaces, without the mask that its observations may hold."""

    observation_space: Space[Any]
    action_space: Space[Any]


class AgentStep(NamedTuple):
    """What an agent is told before each decision, and once more when its episode has ended."""

    agent: str
    # None at an end that has no future to be valued.
    observation: Any
    # A flag for each choice, or None if all are legal.
    mask: np.ndarray | None
    # All that it was paid since its last decision.
    reward: float
    info: dict[str, Any]
    ended_by: str = ""


class MultiAgentEnv(ABC):
    """A parallel or turn-based PettingZoo env, behind one interface.

    `agents` are the names of all possible agents. The other attributes are of one episode.
    """

    is_parallel: bool

    def __init__(self, env: Any, raw: Any, info: Sequence[str]) -> None:
        """`raw` sums the rewards beneath any wrappers."""
        self.env, self._raw, self.metadata = env, raw, getattr(env, "metadata", {})
        self._ids = {str(agent): agent for agent in env.possible_agents}
        self._names = {agent: name for name, agent in self._ids.items()}
        self.agents = tuple(self._ids)
        self.spaces: dict[str, AgentSpaces] = {}
        # For the agents whose observations hold a mask: the other keys.
        self._kept_keys: dict[str, list[str]] = {}
        for name, agent in self._ids.items():
            observed = self._without_mask(name, env.observation_space(agent))
            self.spaces[name] = AgentSpaces(observed, env.action_space(agent))
        self.tally = InfoTally(info) if info else None
        self.has_masks = bool(self._kept_keys)
        self._begin(None)

    @property
    def time_limit(self) -> int | None:
        """Returns the most steps of an episode, if the env is parallel and states that.

        In a turn-based game, a cycle is no fixed number of steps.
        """
        limit = getattr(self.env.unwrapped, "max_cycles", None)
        return limit if self.is_parallel and isinstance(limit, int) and limit > 0 else None

    @property
    def rewards(self) -> dict[str, float]:
        """The env's own rewards so far, for each agent that has taken part."""
        total = self._total if self._raw is None else self._raw.total
        totals = {name: total(agent) for name, agent in self._ids.items()}
        return {name: paid for name, paid in totals.items() if name in self.last_infos or paid}

    def reset(self, seed: int | None) -> list[AgentStep]:
        self._begin(seed)
        steps = self._reset(seed)
        if self.is_over:
            raise StepError("reset() left no agent to act.")
        return steps

    def step(self, actions: Mapping[str, Any]) -> list[AgentStep]:
        """Takes an action for each agent that the last call has told of no end."""
        self.length += 1
        for name in actions:
            self.decisions[name] = self.decisions.get(name, 0) + 1
        return self._step({self._ids[name]: copied(action) for name, action in actions.items()})

    def outcome(self, policies: Mapping[str, str | None]) -> Outcome:
        """Returns the episode so far. Its reward is the sum over the agents that have a policy."""
        own = [agent for agent, policy in policies.items() if policy is not None]
        agents = {
            agent: AgentOutcome(reward, self.decisions.get(agent, 0), policies[agent])
            for agent, reward in self.rewards.items()
        }
        flags = (as_number(self.last_infos.get(agent, {}).get(IS_SUCCESS)) for agent in own)
        successes = [flag for flag in flags if flag is not None]
        tallies = [self.tally] if self.tally else []
        values = self.tally.values() if self.tally else {}
        return Outcome(
            sum((agent.reward for agent in agents.values() if agent.policy is not None), 0.0),
            self.length,
            self.episode_seed,
            self.ended_by,
            perf_counter() - self.began,
            *episode_info(values, sum(successes) / len(own) if successes else None, tallies),
            agents,
            own[0] if (len(own), len(policies)) == (1, 2) else None,
        )

    def split_mask(
        self, name: str, observation: Any, info: Mapping[str, Any]
    ) -> tuple[Any, np.ndarray | None]:
        """An observation as it is in `spaces`, and the mask from it or from `info`."""
        mask = info.get(MASK)
        if (keys := self._kept_keys.get(name)) is not None:
            mask = observation[MASK]
            observation = (
                {key: observation[key] for key in keys} if keys else observation["observation"]
            )
        if mask is None:
            return observation, None
        self.has_masks = True
        # PettingZoo gives each part of a MultiDiscrete a mask of its own.
        flags = (np.concatenate(mask, None) if type(mask) is tuple else np.ravel(mask)).astype(bool)
        # Envs give a mask without any legal action to an agent whose action they will ignore.
        return observation, flags if flags.any() else None

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        close_in_time(self.env.close, type(self.env.unwrapped))

    @abstractmethod
    def _reset(self, seed: int | None) -> list[AgentStep]: ...

    @abstractmethod
    def _step(self, actions: dict[Any, Any]) -> list[AgentStep]: ...

    @abstractmethod
    def _begin_rewards(self) -> None: ...

    @abstractmethod
    def _total(self, agent: Any) -> float: ...

    @abstractmethod
    def _owed(self, agent: Any) -> float:
        """What the agent has been paid since its last decision."""

    def _begin(self, seed: int | None) -> None:
        self.episode_seed, self.began, self.length = seed, perf_counter(), 0
        self.is_over, self.ended_by = False, TERMINATED
        self.decisions: dict[str, int] = {}
        self.last_infos: dict[str, dict[str, Any]] = {}
        self._begin_rewards()
        # Whether each agent that has appeared is still alive, in the order of their appearance.
        self._is_alive: dict[Any, bool] = {}
        if self.tally:
            self.tally.clear()

    def _without_mask(self, name: str, space: Space[Any]) -> Space[Any]:
        if not (isinstance(space, spaces.Dict) and MASK in space.spaces and len(space) > 1):
            return space
        rest = [(key, part) for key, part in space.items() if key != MASK]
        if [key for key, _ in rest] == ["observation"]:
            self._kept_keys[name] = []
            return rest[0][1]
        self._kept_keys[name] = [key for key, _ in rest]
        return spaces.Dict(rest)

    def _note_infos(self, infos: Mapping[Any, Any]) -> None:
        if self.tally:
            self.tally.add({str(agent): info for agent, info in infos.items()})

    def _tell(self, agent: Any, observation: Any, info: Any, ended_by: str = "") -> AgentStep:
        if (name := self._names.get(agent)) is None:
            raise StepError(f"The agent {agent!r} is not among the env's possible_agents.")
        self._is_alive[agent], mask = not ended_by, None
        self.last_infos[name] = info = info or {}
        if observation is None and not ended_by:
            raise StepError(f"The agent {agent!r} is to act, and has no observation.")
        if observation is None or ended_by == TERMINATED:
            observation, ended_by = None, TERMINATED
        else:
            observation, mask = self.split_mask(name, copied(observation), info)
        self.ended_by = ended_by or self.ended_by
        return AgentStep(name, observation, mask, self._owed(agent), info, ended_by)


class ParallelGame(MultiAgentEnv):
    is_parallel = True

    def _reset(self, seed: int | None) -> list[AgentStep]:
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise StepError("A parallel env's reset() has to return observations and infos.")
        return self._steps(result[0], {}, {}, result[1])

    def _step(self, actions: dict[Any, Any]) -> list[AgentStep]:
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        add_rewards(self._totals, rewards)
        add_rewards(self._unpaid, rewards)
        self._note_infos(infos)
        return self._steps(observations, terminations, truncations, infos)

    def _begin_rewards(self) -> None:
        self._totals: dict[Any, float] = {}
        self._unpaid: dict[Any, float] = {}

    def _total(self, agent: Any) -> float:
        return self._totals.get(agent, 0.0)

    def _owed(self, agent: Any) -> float:
        return self._unpaid.pop(agent, 0.0)

    def _steps(
        self, observations: Any, terminations: Any, truncations: Any, infos: Any
    ) -> list[AgentStep]:
        listed, steps = dict.fromkeys(self.env.agents, True), []
        for agent, is_alive in (listed | self._is_alive).items():
            if is_alive:
                ended_by = _ending(terminations.get(agent), truncations.get(agent))
                ended_by = ended_by or ("" if agent in listed else TERMINATED)
                steps.append(self._tell(agent, observations.get(agent), infos.get(agent), ended_by))
        self.is_over = not any(self._is_alive.values())
        return steps


class TurnBasedGame(TurnRewards, MultiAgentEnv):
    is_parallel = False

    def _reset(self, seed: int | None) -> list[AgentStep]:
        self.env.reset(seed=seed)
        return self._until_next_decision()

    def _step(self, actions: dict[Any, Any]) -> list[AgentStep]:
        (action,) = actions.values()
        self._move(action)
        self._note_infos(self.env.infos if self.tally else {})
        return self._until_next_decision()

    def _until_next_decision(self) -> list[AgentStep]:
        env, steps = self.env, []
        for _ in range(2 * len(self.agents) + 1):
            if not any(self._is_alive.get(agent, True) for agent in env.agents):
                # An env may drop its last agents without giving each a turn.
                steps += [
                    self._turn(a, TERMINATED) for a, is_left in self._is_alive.items() if is_left
                ]
                self.is_over = True
                return steps
            agent = env.agent_selection
            if self._is_alive.get(agent, True):
                steps.append(self._turn(agent))
                if not steps[-1].ended_by:
                    return steps
            self._move(None)
        raise StepError(f"The dead agent {agent!r} keeps its turn. step(None) has to remove it.")

    def _turn(self, agent: Any, otherwise: str = "") -> AgentStep:
        env = self.env
        ended_by = _ending(env.terminations.get(agent), env.truncations.get(agent)) or otherwise
        observation = None if ended_by == TERMINATED else env.observe(agent)
        return self._tell(agent, observation, env.infos.get(agent), ended_by)


class _RawParallelRewards(BaseParallelWrapper):  # type: ignore[misc]
    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.totals: dict[Any, float] = {}
        return super().reset(seed, options)

    def step(self, actions: Any) -> Any:
        result = super().step(actions)
        add_rewards(self.totals, result[1])
        return result

    def total(self, agent: Any) -> float:
        return self.totals.get(agent, 0.0)


class _RawTurnRewards(TurnRewards, BaseWrapper):  # type: ignore[misc]
    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self._begin_rewards()
        super().reset(seed, options)

    def step(self, action: Any) -> None:
        self._move(action)

    def last(self, observe: bool = True) -> Any:
        return self.env.last(observe)

    def total(self, agent: Any) -> float:
        return self._total(agent)


def make_multi_agent_env(
    recipe: EnvRecipe, info: Sequence[str] = (), /, **extra_args: Any
) -> MultiAgentEnv:
    env, raw = create(recipe.id, {**recipe.args, **extra_args}, _call_entry_point), None
    if not isinstance(env, AECEnv | ParallelEnv):
        raise SpecError(f"{recipe.id} makes neither a Gymnasium env nor a PettingZoo env.")
    if recipe.wrappers:
        env = raw = (_RawTurnRewards if isinstance(env, AECEnv) else _RawParallelRewards)(env)
    for text in recipe.wrappers:
        env = wrap(env, parse_call(text), (AECEnv, ParallelEnv), "PettingZoo")
    apply_calls(recipe.calls, [env, env.unwrapped])
    names = [str(agent) for agent in getattr(env, "possible_agents", ())]
    if not names or len(set(names)) < len(names) or not all(map(str.isprintable, names)):
        raise SpecError(f"{recipe.id} has to list its agents in possible_agents, each by a name.")
    try:
        return (TurnBasedGame if isinstance(env, AECEnv) else ParallelGame)(env, raw, info)
    except Exception as error:
        raise SpecError(
            f"Reading the spaces of {recipe.id} failed with {describe(error)}"
        ) from error


def _call_entry_point(spec: EnvSpec, args: dict[str, Any]) -> Any:
    # `pettingzoo.make` would keep the first class of that name, however the user has edited it.
    creator: Any = spec.entry_point
    creator = import_object(creator) if isinstance(creator, str) else creator
    return creator(**{**copied(spec.kwargs), **args})


def _ending(terminated: Any, truncated: Any) -> str:
    return TERMINATED if terminated else TRUNCATED if truncated else ""
