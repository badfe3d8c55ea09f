"""The checks of a trained policy, which plays the same episodes as random and constant actions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median, pstdev
from time import monotonic
from typing import Any

import numpy as np
from gymnasium import spaces

from agentctl.agents.checks.advice import MORE_DATA, NO_PROGRESS, collapse
from agentctl.agents.checks.exploration import USUAL_GAMMA, Exploration, as_rows, playing
from agentctl.agents.checks.findings import Checks, Fault, figure
from agentctl.agents.checks.play import (
    Actor,
    Player,
    Trajectory,
    always,
    at_random,
    constant_actions,
)
from agentctl.agents.checks.records import SUCCESSFUL
from agentctl.agents.checks.samples import is_better, wins
from agentctl.agents.envs.state.random_state import seed_global_generators
from agentctl.agents.jobs.policy import Policy
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.info_keys import IS_SUCCESS
from agentctl.agents.specs.recipes import EnvRecipe

EPISODES, MIN_EPISODES = 100, 5
# For each actor, beyond its first few episodes.
SECONDS = 1.0
# The most for one env, however slow it is.
MAX_SECONDS = 120.0
# With this gamma, an agent looks five steps ahead.
MYOPIC = 0.8


@dataclass(frozen=True)
class Match:
    """The episodes of a policy and of blind actors in one env, with the same seeds."""

    action_space: spaces.Space[Any]
    policy: Sequence[Trajectory]
    random: Sequence[Trajectory]
    # Those of the best constant action, unless the env has masks.
    constant: Sequence[Trajectory]
    # The share of the constant actions' episodes that came to a terminal state.
    constant_endings: float
    # The score at which the env's registration calls it solved.
    threshold: float | None

    @property
    def is_complete(self) -> bool:
        return min(len(self.policy), len(self.random)) >= MIN_EPISODES

    @property
    def gain(self) -> float:
        return _mean(self.policy) - _mean(self.random)

    @property
    def is_solved(self) -> bool:
        successes = fmean(bool(episode.infos[-1].get(IS_SUCCESS)) for episode in self.policy)
        is_above = self.threshold is not None and _mean(self.policy) >= self.threshold
        return successes >= SUCCESSFUL or is_above

    def beats(self, others: Sequence[Trajectory]) -> bool:
        return wins(_rewards(self.policy), _rewards(others))

    @property
    def equals_constant(self) -> bool:
        """Whether the best constant action gains about as much over random play as the policy."""
        if len(self.constant) < MIN_EPISODES:
            return False
        lead = _mean(self.policy) - _mean(self.constant)
        return not self.beats(self.constant) or lead < self.gain / 100


@dataclass(frozen=True)
class Matches:
    """How a policy does where it has learnt, and on its validation env if it has one."""

    exploration: Exploration
    own: Match
    validation: Match | None
    # Whether the policy still drew varied actions when its training ended.
    is_exploring: bool


CHECKS = Checks[Matches]()


def _rewards(episodes: Sequence[Trajectory]) -> list[float]:
    return [episode.reward for episode in episodes]


def _mean(episodes: Sequence[Trajectory]) -> float:
    return fmean(_rewards(episodes))


def play_match(recipe: EnvRecipe, spec: EvalSpec, policy: Policy) -> Match:
    """Plays the first episodes of the spec's protocol in an env."""
    seeds = range(spec.protocol.seed, spec.protocol.seed + EPISODES)

    def act(episode: Trajectory, mask: np.ndarray | None) -> Any:
        if not episode.length:
            policy.reset(episode.seed)
        reward = episode.rewards[-1] if episode.length else None
        observation, info = episode.observations[-1], episode.infos[-1]
        return policy.act(observation, reward=reward, info=info, action_masks=mask)

    with playing(recipe, MAX_SECONDS) as player:
        space, cap = player.env.action_space, spec.protocol.max_steps
        own = _play_seeds(player, act, seeds, cap)
        seeds = seeds[: len(own)]
        random = _play_seeds(player, at_random(space, seeds.start), seeds, cap)
        tried = [] if player.has_masks or not own else constant_actions(space)
        if tried and not isinstance(space, spaces.Discrete):
            tried.append(_typical_action(space, own))
        rivals = [
            _play_seeds(player, always(action), seeds, cap, SECONDS / len(tried))
            for action in tried
        ]
        count = min(map(len, rivals), default=0)
        best = max(rivals, key=lambda episodes: _mean(episodes[:count])) if count else []
        if best and len(best) < len(own):
            best = _play_seeds(player, always(best[0].actions[0]), seeds, cap)
        registration = player.env.unwrapped.spec if not (recipe.args or recipe.wrappers) else None
    endings = fmean([episode.terminated for episodes in rivals for episode in episodes] or [0])
    return Match(
        space, own, random, best, endings, registration.reward_threshold if registration else None
    )


def _typical_action(space: spaces.Space[Any], episodes: Sequence[Trajectory]) -> np.ndarray:
    actions = [action for episode in episodes for action in episode.actions]
    typical = (np.mean if isinstance(space, spaces.Box) else np.median)(actions, axis=0)
    return np.asarray(typical, space.dtype)


def _play_seeds(
    player: Player,
    actor: Actor,
    seeds: Sequence[int],
    max_steps: int,
    seconds: float = SECONDS,
) -> list[Trajectory]:
    episodes, deadline = list[Trajectory](), monotonic() + seconds
    for seed in seeds:
        if len(episodes) >= MIN_EPISODES and monotonic() > deadline:
            break
        seed_global_generators(seed)
        episode = player.play(actor, seed, max_steps)
        if not ((episode.has_ended or episode.length == max_steps) and np.isfinite(episode.reward)):
            break
        episodes.append(episode)
    return episodes


def _scores(match: Match, others: Sequence[Trajectory]) -> tuple[str, str, int]:
    """Returns the policy's mean and that of other episodes, and on how many seeds both are."""
    count = min(len(match.policy), len(others))
    return figure(_mean(match.policy[:count])), figure(_mean(others[:count])), count


@CHECKS
def no_better_than_random(matches: Matches) -> Fault | None:
    match = matches.own
    # Merely keeping still gains a little in many envs.
    is_slight = match.equals_constant and match.gain < pstdev(_rewards(match.random)) / 5
    if match.beats(match.random) and not is_slight:
        return None
    evidence = "The policy scores {}, and random actions {}, over the same {} episodes."
    return Fault(evidence.format(*_scores(match, match.random)), NO_PROGRESS)


@CHECKS
def no_better_than_constant(matches: Matches) -> Fault | None:
    match = matches.own
    # A constant that is no better than random play says nothing new.
    if not (match.equals_constant and wins(_rewards(match.constant), _rewards(match.random))):
        return None
    own, theirs, count = _scores(match, match.constant)
    return Fault(
        f"The policy scores {own}, and the action {_shown(match.constant[0].actions[0])} at every "
        f"step {theirs}, over the same {count} episodes.",
        "See that the reward pays for reacting to what is seen.",
    )


def _shown(action: Any) -> str:
    return np.array2string(np.asarray(action), precision=3, threshold=8, separator=", ")


@CHECKS
def policy_collapsed(matches: Matches) -> Fault | None:
    match, space = matches.own, matches.own.action_space
    actions = [action for episode in match.policy for action in episode.actions]
    rows = as_rows(space, actions)
    if len(rows) < 50 or (rows == np.median(rows, axis=0)).all(axis=1).mean() < 0.99:
        return None
    # The likeliest action of a policy that is still undecided is often the same one, too.
    if matches.is_exploring or match.beats(match.random):
        return None
    action = _shown(np.median(rows, axis=0).reshape(space.shape or -1).astype(space.dtype))
    evidence = f"The policy took the action {action} in over 99% of {len(rows):,} steps."
    return collapse(evidence, matches.exploration.settings)


@CHECKS
def ending_early_pays(matches: Matches) -> Fault | None:
    match = matches.own
    ended = [episode for episode in match.policy if episode.terminated]
    if len(ended) < 0.8 * len(match.policy) or any(e.infos[-1].get(IS_SUCCESS) for e in ended):
        return None
    blind = [episode for episode in matches.exploration.episodes if episode.length > 1]
    costs = [reward for episode in blind for reward in episode.rewards[:-1]]
    length, longer = (fmean(e.length for e in played) for played in (match.policy, match.random))
    if not costs or (cost := fmean(costs)) >= 0 or length > 0.7 * longer or match.gain <= 0:
        return None
    if not _is_failure(match, blind, cost):
        return None
    return Fault(
        f"A step pays {figure(cost)} on average, and the policy has learnt to end its episodes "
        f"after {figure(length)} steps, where random play lasts {figure(longer)}.",
        "If that end is a failure, add a reward for each step survived, or a penalty for failing "
        "that outweighs the rest of the episode. If it is the goal, set info['is_success'].",
    )


def _is_failure(match: Match, blind: Sequence[Trajectory], cost: float) -> bool:
    """Whether the end that a policy hurries to is no goal, in an env whose steps pay `cost`."""
    last = fmean(episode.rewards[-1] for episode in match.policy if episode.terminated)
    if last < 1.2 * cost:
        return True
    # The env knows a better way to end.
    if last <= cost / 2 and any(e.terminated and e.rewards[-1] > last - cost / 2 for e in blind):
        return True
    # It takes no skill to get there. At the end of a corridor, one constant action has its goal.
    is_at_hand = fmean(episode.length for episode in match.policy) <= 3
    return last <= 0 and (is_at_hand or match.constant_endings > 0.6)


@CHECKS
def horizon_too_short(matches: Matches) -> Fault | None:
    env = matches.exploration
    if env.gamma >= 1 or not env.step_count:
        return None
    horizon, length = 1 / (1 - env.gamma), fmean(episode.length for episode in env.random)
    delays = list(_delays(env.episodes))
    if delays and env.gamma ** (delay := median(delays)) < 0.02 and delay >= 3:
        evidence = f"The reward for an action comes about {figure(delay)} steps later"
    elif env.gamma <= MYOPIC and length >= 3 * horizon and _has_consequences(env):
        delay, evidence = 0, f"Actions have lasting effects, in episodes of {figure(length)} steps"
    else:
        return None
    gamma = max(USUAL_GAMMA, round(1 - 1 / (2 * delay or 1), 5))
    return Fault(
        f"{evidence}, and with gamma={env.gamma:g} the agent looks {figure(horizon)} steps ahead.",
        "Let it look further.",
        {"gamma": gamma},
    )


def _delays(episodes: Sequence[Trajectory]) -> Iterator[int]:
    """Yields for each step how long it is until a reward that stands out, if those matter most.

    Where every step pays the same, it is the end of an episode that counts.
    """
    rewards = np.concatenate([episode.rewards for episode in episodes])
    usual = np.median(rewards)
    deviations = abs(rewards - usual)
    limit = 5 * np.quantile(deviations, 0.75)
    if deviations[deviations > limit].sum() < deviations.sum() / 2:
        return
    for episode in episodes:
        event = episode.length - 1 if episode.terminated and not limit else None
        for at in reversed(range(episode.length)):
            event = at if abs(episode.rewards[at] - usual) > limit else event
            if event is not None:
                yield event - at


def _has_consequences(env: Exploration) -> bool:
    """Whether actions change what is seen later. In a contextual bandit, they do not."""
    space = env.observation_space
    return any(
        not np.array_equal(as_rows(space, first.observations), as_rows(space, second.observations))
        for first, second in env.variants
    )


@CHECKS
def overfits(matches: Matches) -> Fault | None:
    own, other = matches.own, matches.validation
    if not (other and other.is_complete and is_better(_rewards(own.policy), _rewards(own.random))):
        return None
    # Per step, since the two envs' episodes may differ in length.
    own_gain, other_gain = (m.gain / fmean(e.length for e in m.random) for m in (own, other))
    if other_gain > own_gain / 3:
        return None
    evidence = "Where it has learnt, the policy scores {} against random's {}. ".format(
        *_scores(own, own.random)
    )
    evidence += "On the validation env it scores {} against {}.".format(
        *_scores(other, other.random)
    )
    return Fault(evidence, MORE_DATA)
