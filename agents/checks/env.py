"""The checks of an env, from what blind play has seen of it."""

import math
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.utils.passive_env_checker import check_obs
from stable_baselines3.common.preprocessing import is_image_space

from agentctl.agents.checks import scales
from agentctl.agents.checks.advice import endless
from agentctl.agents.checks.exploration import Exploration, as_rows, entry_name, is_whole, parts
from agentctl.agents.checks.findings import Checks, Fault, figure, has_connector
from agentctl.agents.checks.play import Trajectory
from agentctl.agents.connectors.finite import is_finite
from agentctl.agents.envs import layouts
from agentctl.agents.errors import plain_text
from agentctl.agents.specs.evaluation import STEP_CAP_WITHOUT_TIME_LIMIT

# With fewer steps, that nothing has changed may be chance.
MIN_STEPS = 100
MIN_STEPS_WITHOUT_REWARD = 2_000
MAX_FITTED_INPUTS = 300
MAX_SHARE_OUTSIDE = 0.125

CHECKS = Checks[Exploration]()


def _observations(episodes: Sequence[Trajectory]) -> list[Any]:
    return [observation for episode in episodes for observation in episode.observations]


def _is_sound(env: Exploration) -> bool:
    """Whether its observations can be put into arrays, and its numbers be compared."""
    return not (env.malformation or not_finite(env))


@CHECKS
def not_finite(env: Exploration) -> Fault | None:
    for episode in () if env.malformation else env.episodes:
        # An episode is cut short at such a value, but for one in its first observation.
        places = {0: episode.observations[0], episode.length: episode.observations[-1]}
        bad = [(at, "observation") for at, value in places.items() if not is_finite(value)]
        if not is_finite(episode.rewards[-1:]):
            bad.append((episode.length, f"reward is {episode.rewards[-1]}"))
        for at, what in bad[:1]:
            what = _first_not_finite(env, places[at]) if what == "observation" else what
            when = f"{at:,} steps after " if at else "after "
            action = f", on the action {episode.actions[at - 1]!s:.100}" if at else ""
            return Fault(
                f"The {what} {when}reset(seed={episode.seed}){action}.",
                "Look for a division by zero, a logarithm or a gap in the env's data.",
            )
    return None


def _first_not_finite(env: Exploration, observation: Any) -> str:
    for name, space, (value,) in parts(env.observation_space, [observation], "observation"):
        if not is_finite(value) and np.size(value) == math.prod(space.shape):
            index = int(np.argmin(np.isfinite(np.ravel(value))))
            return f"{entry_name(name, space, index)} is {np.ravel(value)[index]}"
    return "observation holds NaN or infinity"


@CHECKS
def outside_space(env: Exploration) -> Fault | None:
    advice = "Make the observation_space say what the env returns."
    if problem := env.malformation:
        return Fault(problem, advice, is_fatal=True)
    observations = _observations(env.episodes)
    for name, space, values in parts(env.observation_space, observations, "observation"):
        rows, (low, high) = as_rows(space, values), _bounds(space)
        # A float32 bound is rounded, and so may lie just inside a value that the env clips to it.
        excess = np.nan_to_num(np.fmax(low - rows, rows - high) - 1e-6 * abs(rows), posinf=0)
        is_outside = (excess > 0).any(axis=1)
        # A network does not mind a rare number beyond the bounds, but has no input for an index.
        is_often = _share_of_episodes(env.episodes, is_outside) > MAX_SHARE_OUTSIDE
        if is_often or (is_outside.any() and not isinstance(space, spaces.Box)):
            row, index = np.unravel_index(excess.argmax(), excess.shape)
            return Fault(
                f"{entry_name(name, space, int(index))} reached {rows[row, index]:.6g}, and its "
                f"space runs from {low[index]:.6g} to {high[index]:.6g}. "
                f"{is_outside.sum():,} of {len(rows):,} observations were outside.",
                "Widen the observation_space, or clip the observations.",
                is_fatal=not isinstance(space, spaces.Box),
            )
    firsts = env.episodes[0].observations[:2]
    with warnings.catch_warnings(record=True, action="always") as heard:
        for method, observation in zip(("reset", "step"), firsts, strict=False):
            if is_finite(observation) and observation not in env.observation_space:
                check_obs(observation, env.observation_space, method)
    # The space's own `contains` warns too.
    told = [each.message for each in heard if "The obs returned" in str(each.message)]
    return Fault(f"{plain_text(told[0]).rstrip('.')}.", advice) if told else None


def _share_of_episodes(episodes: Sequence[Trajectory], flags: np.ndarray) -> float:
    """Returns the share of episodes in which a flag is set, of one for each observation."""
    starts = np.cumsum([0, *(len(episode.observations) for episode in episodes[:-1])])
    return float(np.logical_or.reduceat(flags, starts).mean())


def _bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, spaces.Box):
        ends = space.low, space.high
    elif isinstance(space, spaces.MultiBinary):
        ends = np.zeros(space.shape), np.ones(space.shape)
    else:
        ends = space.start, space.start + getattr(space, "nvec", getattr(space, "n", 0)) - 1
    return np.ravel(ends[0]).astype(float), np.ravel(ends[1]).astype(float)


@CHECKS
def observation_scale(env: Exploration) -> Fault | None:
    if not (_is_sound(env) and env.connected):
        return None
    # After a connector, the places are no longer those of the env's observation.
    called = "input" if env.pipelines.env_to_module else "observation"
    whole, spreads = env.pipelines.observation_space, []
    for name, space, values in parts(whole, _observations(env.connected), called):
        if not isinstance(space, spaces.Box) or is_image_space(space):
            spreads.append((math.inf, name))
            continue
        rows = as_rows(space, values)
        sizes, index = abs(rows).mean(axis=0), int(rows.std(axis=0).argmax())
        spreads.append((rows[:, index].std(), entry_name(name, space, index)))
        if sizes.max() > scales.MAX_INPUT:
            index, others = int(sizes.argmax()), (sizes > scales.MAX_INPUT).sum() - 1
            low, high = map(figure, (rows[:, index].min(), rows[:, index].max()))
            evidence = f"{entry_name(name, space, index)} ran from {low} to {high}"
            evidence += f", and is one of {others + 1:,} large inputs." if others else "."
            if len(space.shape) == 3 and rows.min() >= 0 and rows.max() <= 255:
                return Fault(evidence, "Give an image the dtype uint8 and the bounds 0 and 255.")
            can_normalize = not isinstance(whole, spaces.Tuple)
            return scales.input_fault(evidence, env.settings, can_normalize=can_normalize)
    spread, name = max(spreads, default=(0, ""))
    if not 0 < spread < scales.MIN_INPUT_SPREAD or observation_frozen(env):
        return None
    evidence = f"{name} varies most, with a deviation of only {figure(spread)}."
    return scales.input_fault(evidence, env.settings)


@CHECKS
def action_scale(env: Exploration) -> Fault | None:
    if has_connector(env.settings, "rescale_actions"):
        return None
    # The model's row of mixed actions has other bounds than the parts that it is unpacked into.
    whole = env.action_space if layouts.parts_of(env.action_space) else env.pipelines.action_space
    for name, space, _ in parts(whole, [], "action"):
        if not isinstance(space, spaces.Box):
            continue
        if not space.is_bounded():
            return Fault(
                f"The space of {name} has no bounds.",
                "Give it finite ones, best -1 and 1.",
                is_fatal=True,
            )
        for index, ends in enumerate(zip(*_bounds(space), strict=True)):
            entry, algo = entry_name(name, space, index), env.settings["algo"]
            if fault := scales.action_fault(entry, *ends, algo):
                return fault
    return None


@CHECKS
def reward_scale(env: Exploration) -> Fault | None:
    if has_connector(env.settings, "scale_reward") or not _is_sound(env):
        return None
    episodes = env.connected if env.pipelines.learner else env.random
    returns = abs(np.array([value for own in episodes for value in _returns(own, env.gamma)]))
    if not returns.any():
        return None
    size = float(np.sqrt(np.mean(returns**2)))
    # Other ways of playing may have come upon a prize that random play has missed.
    most = max(returns.max(), *(abs(np.array([0, *own.rewards])).max() for own in env.episodes))
    paid = np.abs([reward for episode in episodes for reward in episode.rewards]).mean()
    if size < scales.MAX_RETURN and paid < scales.MAX_REWARD and most > scales.MIN_RETURN:
        return None
    rewards = [reward for episode in env.random for reward in episode.rewards]
    return scales.reward_fault(
        f"Rewards ran from {figure(min(rewards))} to {figure(max(rewards))} a step, and discounted "
        f"returns were about {figure(size)}. A critic learns values of about 1 to 100.",
        env.settings,
    )


def _returns(episode: Trajectory, gamma: float) -> Iterator[float]:
    value = 0.0
    for reward in reversed(episode.rewards):
        yield (value := reward + gamma * value)


@CHECKS
def reward_constant(env: Exploration) -> Fault | None:
    rewards = {reward for episode in env.episodes for reward in episode.rewards}
    ended = [episode for episode in env.episodes if episode.has_ended]
    is_enough = env.step_count >= MIN_STEPS_WITHOUT_REWARD or len(ended) >= MIN_STEPS
    if len(rewards) != 1 or not is_enough:
        return None
    # A constant reward can still pay for ending an episode, or for making it last.
    (reward,) = rewards
    if reward and len({episode.length for episode in ended}) > 1:
        return None
    return Fault(
        f"All {env.step_count:,} steps paid {figure(reward)}, so no action was better.",
        "See that step() returns the reward. If it is only rare, also reward partial progress.",
    )


@CHECKS
def observation_frozen(env: Exploration) -> Fault | None:
    # An episode of one step is a bandit's, whose only observation is its first.
    episodes = [episode for episode in env.episodes if episode.length > 1 and is_whole(episode)]
    steps = sum(episode.length for episode in episodes)
    if (
        steps < MIN_STEPS
        or env.malformation
        or not all(
            _are_equal(observation, episode.observations[1])
            for episode in episodes
            for observation in episode.observations[2:]
        )
    ):
        return None
    return Fault(
        f"The observation did not change from one step to the next, in {steps:,} steps.",
        "Build the observation from the new state in step().",
    )


def _are_equal(first: Any, second: Any) -> bool:
    return data_equivalence(first, second, exact=True)


def _first_difference(first: Trajectory, second: Trajectory) -> int | None:
    """Returns the first step at which two episodes differ. The reset is step 0."""
    both = list(zip(first.observations, second.observations, strict=False))
    for at, pair in enumerate(both if is_whole(first) and is_whole(second) else both[:1]):
        is_sound = is_finite(pair)
        if is_sound and not data_equivalence(*pair):
            return at
        if is_sound and at and not math.isclose(first.rewards[at - 1], second.rewards[at - 1]):
            return at
    shorter = min(first, second, key=lambda episode: episode.length)
    return shorter.length if shorter.has_ended and first.length != second.length else None


@CHECKS
def seed_ignored(env: Exploration) -> Fault | None:
    advice = "Call super().reset(seed=seed), and draw every random number from self.np_random."
    if env.has_fixed_seed:
        evidence = "reset(seed=1) and reset(seed=2) left the random generator in the same state."
        return Fault(evidence, advice)
    # Gymnasium tests this of its own envs. Those of Box2D repeat exactly only in a new copy.
    for first, second in env.repeats if _is_sound(env) and not env.recipe.is_well_known else ():
        if (at := _first_difference(first, second)) is not None:
            what = f"the same actions, differed at step {at}" if at else "began differently"
            return Fault(
                f"Two episodes after reset(seed={first.seed}){', with' if at else ''} {what}.",
                f"{advice} Reset all of the env's state.",
            )
    return None


@CHECKS
def actions_ignored(env: Exploration) -> Fault | None:
    steps = sum(
        not _are_equal(*actions)
        for first, second in env.variants
        for actions in zip(first.actions, second.actions, strict=False)
    )
    are_same = _is_sound(env) and all(
        first.rewards[: second.length] == second.rewards[: first.length]
        and _first_difference(first, second) is None
        and all(
            map(_are_equal, first.observations, second.observations if is_whole(second) else ())
        )
        for first, second in env.variants
    )
    # What an action has earned may be paid only at the end.
    is_unpaid = all(
        not first.has_ended and len(set(first.rewards)) == 1 for first, _ in env.variants
    )
    if steps < 20 or not are_same or is_unpaid:
        return None
    return Fault(
        f"With the same seeds, {steps:,} different actions changed no observation and no reward.",
        "See that step() uses its action, and does not round or clip it away.",
    )


@CHECKS
def never_ends(env: Exploration) -> Fault | None:
    longest = max(episode.length for episode in env.episodes)
    if env.time_limit or longest < STEP_CAP_WITHOUT_TIME_LIMIT:
        return None
    if any(episode.has_ended for episode in env.random):
        return None
    return endless(f"An episode of random play had not ended after {longest:,} steps.", env.recipe)


@CHECKS
def time_limit_as_terminal(env: Exploration) -> Fault | None:
    lengths = Counter(episode.length for episode in env.episodes)
    limit = max(lengths)
    full = [episode for episode in env.episodes if episode.length == limit]
    nearly = sum(lengths[limit - early] for early in (1, 2, 3))
    is_limit = limit >= 5 and len(full) >= max(3, 3 * nearly)
    if not (is_limit and all(episode.terminated for episode in full) and _is_sound(env)):
        return None
    if has_connector(env.settings, "time_feature") or _sees_the_time(env, full):
        return None
    return Fault(
        f"{len(full):,} episodes ended at step {limit:,} with terminated=True, and the observation "
        "does not tell the time. The critic learns that ordinary states are worth nothing.",
        "At a time limit, return terminated=False and truncated=True.",
    )


def _sees_the_time(env: Exploration, episodes: Sequence[Trajectory]) -> bool:
    """Whether the observations tell an episode's last step from the others, or it cannot be said.

    A task with a fixed number of steps is then right to call its end terminal.
    """
    if len(episodes := list(filter(is_whole, episodes))[:20]) < 3:
        return True
    rows = np.array([as_rows(env.observation_space, own.observations[1:-1]) for own in episodes])
    # Inputs that are the same in every episode, such as the hour, may single out the last step.
    shared = rows[0][:, (rows == rows[0]).all(axis=(0, 1))]
    if not np.isclose(shared[:-1], shared[-1]).all(axis=1).any():
        return True
    # Or a sum of inputs counts the steps, as the marks on a board do.
    inputs = rows.reshape(-1, rows.shape[-1])
    if inputs.shape[1] > min(MAX_FITTED_INPUTS, len(inputs) // 3):
        return False
    inputs = np.column_stack([inputs, np.ones(len(inputs))])
    steps = np.tile(np.arange(rows.shape[1]), len(rows))
    return bool(abs(inputs @ np.linalg.lstsq(inputs, steps)[0] - steps).max() < 0.5)
