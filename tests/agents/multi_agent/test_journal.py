"""A PettingZoo env's journal has the limits of any other, and reads older states."""

import numpy as np
import pytest
from game_envs import RELAY

from agentctl.agents.collectors.seats.envs import make_multi_agent_env
from agentctl.agents.collectors.seats.journal import GameJournal
from agentctl.agents.envs.state import journal
from agentctl.agents.envs.state.plain_state import from_json, to_json
from agentctl.agents.specs.recipes import EnvRecipe

PUSH = np.ones(1, np.float32)


def new(**args):
    env = make_multi_agent_env(EnvRecipe(RELAY, args))
    return env, GameJournal(env, "code")


def saved_in_third_episode(**args):
    env, kept = new(**args)
    for seed in 0, None, None:
        kept.before_reset()
        told = env.reset(seed)
    for _ in range(2):
        actions = {step.agent: PUSH for step in told if not step.ended_by}
        told = env.step(actions)
        kept.stepped(actions)
    return from_json(to_json(kept.save(told)).encode())


def test_an_env_that_counts_its_episodes_is_replayed():
    env, kept = new(noise=0.5)
    assert kept.restore(saved_in_third_episode(noise=0.5)).method == "replay"
    assert (env.env.episodes, env.env.time) == (3, 2)


@pytest.mark.parametrize(
    ("limit", "value", "problem"),
    [
        ("MAX_STEPS", 1, "was too long"),
        ("MAX_ACTION_BYTES", 40, "was too long"),
        ("MAX_REPLAY_SECONDS", -1, "took too long"),
    ],
)
def test_an_episode_beyond_a_limit_is_not_replayed(monkeypatch, limit, value, problem):
    monkeypatch.setattr(journal, limit, value)
    assert new()[1].restore(saved_in_third_episode()).method == "state"
    assert problem in new(is_opaque=True)[1].restore(saved_in_third_episode(is_opaque=True)).problem


def test_a_state_with_only_the_seed_and_generators_of_its_start_still_loads():
    saved = saved_in_third_episode()
    start = saved.pop("start")
    env, kept = new()
    older = saved | {"seed": start["seed"], "generators": start["generators"]}
    assert kept.restore(older).method == "replay"
    assert (env.env.episodes, env.env.time) == (3, 2)
