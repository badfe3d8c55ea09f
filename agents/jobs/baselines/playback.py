"""Checks the score of a baseline that was handed the env, by playing its actions back.

Through `env.unwrapped` it can change anything, and no look at the env's attributes would see into
a simulator, or tell a cache from a state. But its actions earn the same on a new env if it has not.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, Protocol

from gymnasium import Space

from agentctl.agents.envs.values import copied
from agentctl.agents.errors import SpecError, Stopped
from agentctl.agents.events import Outcome, ShouldStop
from agentctl.agents.jobs.baselines.actions import BaselineError
from agentctl.agents.jobs.baselines.env_view import LOOK_AHEAD
from agentctl.agents.jobs.baselines.rule import Decide, Rule

# Each agent's actions in each episode, by the seed and the agent's place.
Actions = Mapping[tuple[int, int], Sequence[Any]]


class Baseline(Protocol):
    """A rule, or a stand-in that notes its actions or plays them back. See Rule."""

    name: str

    def begin(self, seed: int, space: Space[Any], place: int = 0) -> Decide: ...

    def has_shared_state(self, *, in_generators: bool = True) -> bool: ...


class Evaluation(Protocol):
    def episodes(self, should_stop: ShouldStop) -> Iterator[Outcome]: ...

    def close(self) -> None: ...


class CheckedRule(Rule):
    """A rule that notes its actions, so that they can be played back."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.notices: list[str] = []
        self._actions: defaultdict[tuple[int, int], list[Any]] = defaultdict(list)

    def begin(self, seed: int, space: Space[Any], place: int = 0) -> Decide:
        decide = super().begin(seed, space, place)

        def decide_and_note(observation: Any, offered: Mapping[str, Any]) -> Any:
            action = decide(observation, offered)
            self._actions[seed, place].append(copied(action))
            return action

        return decide_and_note

    def checked(
        self,
        episodes: Iterator[Outcome],
        count: int,
        evaluate: Callable[[Baseline], Evaluation],
        should_stop: ShouldStop,
    ) -> Iterator[Outcome]:
        """Yields the `count` episodes, and the last only once all have passed.

        A dataset appears with its last episode, so none is left of a spoilt evaluation.
        """
        played = []
        for episode in episodes:
            played.append(_result(episode))
            # The env may read a variable that the baseline has changed.
            if len(played) == count and (self.takes_env or self.has_shared_state()):
                self._check(played, lambda: self._play_back(evaluate, should_stop))
            yield episode

    def _check(self, played: list[str], play_back: Callable[[], list[str]]) -> None:
        try:
            if (first := play_back()) == played:
                return
            problem = "does not repeat its episodes" if play_back() != first else ""
        except SpecError:
            problem = "cannot be made a second time"
        if problem:
            self.notices.append(
                f"The env {problem}, so nothing shows whether {self.name} changed it."
            )
            return
        index = next(index for index, result in enumerate(first) if result != played[index])
        raise BaselineError(
            f"{self.name} has changed the env: on a new one, its actions in episode {index} give "
            f"{first[index]}, and not {played[index]}. {LOOK_AHEAD}"
        )

    def _play_back(
        self, evaluate: Callable[[Baseline], Evaluation], should_stop: ShouldStop
    ) -> list[str]:
        results = []
        with closing(evaluate(_Playback(self.name, self._actions))) as evaluation:
            try:
                for episode in evaluation.episodes(should_stop):
                    results.append(_result(episode))
            except Stopped:
                raise
            except Exception:
                # The actions have run out, or one is illegal here.
                results.append("no whole episode")
        return results


class _Playback:
    def __init__(self, name: str, actions: Actions) -> None:
        self.name, self._actions = name, actions

    def begin(self, seed: int, space: Space[Any], place: int = 0) -> Decide:
        pending = list(reversed(self._actions.get((seed, place), ())))
        return lambda observation, offered: pending.pop()

    def has_shared_state(self, *, in_generators: bool = True) -> bool:
        return False


def _result(episode: Outcome) -> str:
    """Returns what has to repeat of an episode, as text, in which NaN equals itself."""
    return f"a reward of {episode.reward:.9g} in {episode.length:,} steps"
