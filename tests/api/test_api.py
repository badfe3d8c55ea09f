"""The Python API, used as a script would use it."""

import copy
import dataclasses
import inspect
import re
import subprocess
import sys
from contextlib import suppress

import gymnasium as gym
import numpy as np
import pytest
import torch
from api_envs import AddHint
from helpers import ROOT, TOY, same_weights, weights

from agentctl import api

PPO = {"n_steps": 32, "batch_size": 16, "n_epochs": 2}
OFF_POLICY = {"learning_starts": 16, "batch_size": 8, "buffer_size": 2000}
PAGE = (ROOT / "docs" / "api.md").read_text()


def train(env=TOY, **settings):
    quick = {"preset": "none", "steps": 64, "seed": 0, "eval_episodes": 2, "set": PPO}
    return api.train(env, **quick | settings)


def play(policy, seed, masked=False):
    with policy.make_env() as env:
        observation, info = env.reset(seed=seed)
        policy.reset(seed)
        total, reward, is_over = 0.0, None, False
        while not is_over:
            masks = env.get_wrapper_attr("action_masks")() if masked else None
            action = policy.act(observation, reward=reward, info=info, action_masks=masks)
            observation, reward, terminated, truncated, info = env.step(action)
            total, is_over = total + float(reward), terminated or truncated
    return total


def test_train_is_the_command(cli):
    run = train(name="mine", tags={"try": 1})
    by_api, by_command = cli.json("runs", "show", "mine"), cli.train()
    assert by_api["spec"] == by_command["spec"] == run.spec
    assert same_weights(weights(by_api), weights(by_command))
    assert (run.status, run.reward, run.tags) == ("finished", 10, {"try": "1"})
    assert run.evaluation.model_input_run == run.id


def test_it_prints_only_when_asked(capfd):
    train()
    assert capfd.readouterr() == ("", "")
    train(progress=True)
    out, err = capfd.readouterr()
    assert out == "" and "64/64 steps" in err


def test_settings_can_be_classes_and_numpy_numbers():
    network = {"activation_fn": torch.nn.ReLU, "net_arch": [np.int64(8)]}
    run = train(set=PPO | {"policy_kwargs": network}, seed=np.int64(3), steps=6.4e1)
    assert run.seed == 3
    assert run.spec["agent"]["hyperparameters"]["policy_kwargs"] == {
        "activation_fn": "torch.nn.modules.activation.ReLU",
        "net_arch": [8],
    }


def test_evaluate_and_train_on_from_a_run(tmp_path):
    parent = train()
    scored = api.evaluate(parent, episodes=3, seed=5, env_args={"pay": 2}, trace="trace.jsonl")
    assert (scored.reward, scored.model_input_run) == (20, parent.id)
    assert [episode.seed for episode in api.episodes(scored)] == [5, 6, 7]
    assert len((tmp_path / "trace.jsonl").read_text().splitlines()) >= 30
    assert api.evaluate(baseline="random", env=TOY, episodes=1).reward == 10
    assert api.train(from_run=parent, steps=32).metrics["training_step_count"] == 96


def test_reading_runs():
    low = train(name="low", eval_every=32)
    high = train(name="high", env_args={"pay": 3}, tags={"pay": 3})

    def names(**query):
        return [run.name for run in api.list_runs(type="learn", **query)]

    assert names() == names(sort="reward") == ["high", "low"]
    assert names(reverse=True, limit=1) == ["low"]
    assert names(where="reward>20") == names(tags={"pay": 3}) == ["high"]
    assert names(status="failed") == names(algo="dqn") == names(store="elsewhere") == []
    assert api.list_runs(type="learn") == [high, low]
    assert api.get_run("last") == api.get_run(high.short_id) == api.get_run(high) == high
    assert api.series(low, "env_runners/num_episodes_lifetime") == [(32, 3), (64, 6)]
    with pytest.raises(api.InputError, match=r"It has env_runners/episode_return_mean\."):
        api.series(low, "rollout/ep_rew_mean")
    assert [(e.step, e.reward) for e in api.episodes(low)] == [(n, 10) for n in range(10, 61, 10)]
    assert [e.step for e in api.episodes(low, periodic=True)] == [32, 32, 64, 64]


@pytest.mark.process
def test_reading_and_grouping_load_no_rl_library():
    train(name="mine")
    script = """
import sys
from agentctl import api
with api.open_run("group") as group:
    group.log({"x": 1})
print(len(api.list_runs()), api.get_run("mine").reward, len(api.episodes("mine")))
print(api.series("group", "x"), {"torch", "gymnasium", "stable_baselines3"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "3 10.0 6\n[(0, 1.0)] set()\n", done.stderr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: train("CartPol-v1"), "Did you mean CartPole-v1"),
        (lambda: train(gym.make("CartPole-v1")), "use RecordingCallback"),
        (lambda: train(stpes=5), "Did you mean steps"),
        (lambda: train(set={"learning_rate": lambda _: 1}), "cannot be stored"),
        (lambda: train(algo="sac", set={}), "needs Box actions"),
        (lambda: train(outer="nowhere"), "matches 'nowhere'"),
        (lambda: api.evaluate(), "Say what to evaluate"),
        (lambda: api.resume("last", steps=5), "takes no steps"),
        (lambda: api.load_policy("last"), "no run with a checkpoint"),
        (lambda: api.list_runs(status="finshed"), "Did you mean finished"),
        (lambda: api.list_runs(limit=-1), "0 or more"),
        (lambda: api.open_run("last").__enter__(), "already has a meaning"),
    ],
)
def test_a_mistake_is_an_input_error_and_records_nothing(call, message):
    with pytest.raises(api.InputError, match=message):
        call()
    assert api.list_runs() == []


def test_a_failed_run_is_raised():
    with pytest.raises(api.RunFailed, match="the simulator") as caught:
        train(env_args={"fail_at": 40})
    run = api.get_run("last")
    assert run.status == "failed"
    # `copy` rebuilds it as a process pool would.
    assert caught.value.run == copy.copy(caught.value).run == run


def test_ctrl_c_saves_then_raises_and_the_run_resumes():
    with pytest.raises(KeyboardInterrupt), api.open_run("group"):
        train("toy_envs:Signalling", env_args={"at": 40}, steps=128, name="stopped")
    assert [run.status for run in api.list_runs()] == ["interrupted"] * 2
    resumed = api.resume("stopped", threads=1)
    assert (resumed.status, resumed.reward, resumed.outer_run) == ("finished", 10, None)
    assert (resumed.metrics["step_count"], resumed.metrics["training_step_count"]) == (64, 128)


def test_blocks_nest_and_pass_on_their_store(tmp_path):
    with api.open_run("outer", store="other", tags={"a": "b"}) as outer:
        with api.open_run("inner") as inner:
            assert api.get_run(inner).status == "running"
            deep = train()
            moved = api.evaluate(deep, episodes=1, outer=outer)
        shallow = api.evaluate(deep, episodes=1)
    group = api.get_run("inner", store="other")
    assert (group.type, group.status, deep.outer_run) == ("group", "finished", inner.id)
    assert group.outer_run == moved.outer_run == shallow.outer_run == outer.id
    assert api.get_run(outer, store="other").tags == {"a": "b"}
    assert not (tmp_path / ".agentctl").exists()


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (ValueError("oh no"), "failed"),
        (SystemExit("oh no"), "failed"),
        (SystemExit(0), "finished"),
        (KeyboardInterrupt(), "interrupted"),
    ],
)
def test_how_a_block_ends_is_its_status(error, status):
    with pytest.raises(type(error)), api.open_run("group") as group:
        group.log({"x": 1})
        raise error
    run = api.get_run(group)
    assert (run.status, run.metrics) == (status, {"x": 1})
    assert ("oh no" in (run.error or "")) == (status == "failed")


def test_log_refuses_bad_points_and_keeps_the_good_ones():
    with api.open_run("group") as group:
        group.log({"score": np.float32(0.5)}, np.int64(1))
        for bad in [({"score": "high"}, 2), ({"": 1}, 2), ({"score": 1}, 2.5), ({"x": 1}, 2**63)]:
            with pytest.raises(api.InputError):
                group.log(*bad)
        group.log({"score": torch.tensor(2.0)}, step=3)
    with pytest.raises(api.InputError, match="has ended"):
        group.log({"score": 1})
    assert api.series(group, "score") == [(1, 0.5), (3, 2)]
    with pytest.raises(api.InputError, match="Did you mean score"):
        api.series(group, "scroe")


CONTINUOUS = {"env_args": {"acts": "vector"}}
POLICIES = {
    "connectors": CONTINUOUS
    | {"connectors": ["prev_action_reward", "time_feature(10)", "normalize", "frame_stack(3)"]},
    "actions": {"env": "Pendulum-v1", "connectors": ["rescale_actions", "prev_action_reward"]},
    "dict": {"env_args": {"acts": "vector", "sees": "dict"}, "connectors": ["normalize"]},
    "image": {"env_args": {"acts": "vector", "sees": "image"}, "connectors": ["frame_stack(2)"]},
    "info": CONTINUOUS | {"env": "api_envs:Hinting", "connectors": [AddHint]},
    "masks": {"env": "api_envs:Masked", "algo": "maskable_ppo"},
    "recurrent": CONTINUOUS
    | {"algo": "recurrent_ppo", "set": PPO | {"policy_kwargs": {"lstm_hidden_size": 8}}},
    "dqn": {"algo": "dqn", "set": OFF_POLICY | {"exploration_final_eps": 0.5}},
}


@pytest.mark.parametrize("case", POLICIES)
@pytest.mark.slow
def test_a_loaded_policy_repeats_an_evaluation(case):
    run = train(**{"env": "toy_envs:Graded", "eval_episodes": 0} | POLICIES[case])
    returns = []
    for stochastic in (False, True):
        recorded = api.episodes(api.evaluate(run, episodes=3, n_envs=1, stochastic=stochastic))
        policy = api.load_policy(run, stochastic=stochastic)
        returns += [play(policy, each.seed, case == "masks") for each in recorded]
        assert returns[-3:] == [each.reward for each in recorded]
    assert len(set(returns)) > 1


def test_a_policy_asks_for_what_it_needs():
    run = train("api_envs:Masked", algo="maskable_ppo", connectors=["prev_action_reward"])
    policy, seen, masks = api.load_policy(run), np.zeros(3), [False, True, False]
    with pytest.raises(ValueError, match="pass action_masks"):
        policy.act(seen)
    assert policy.act(seen, action_masks=masks) == 1
    with pytest.raises(ValueError, match="pass reward"):
        policy.act(seen, action_masks=masks)
    with pytest.raises(ValueError, match="no argument 'lenght'"):
        policy.make_env(lenght=3)


def test_loading_a_policy_records_nothing_and_draws_nothing():
    run = train()
    runs, generator = api.list_runs(), torch.get_rng_state()
    assert play(api.load_policy(run, env_args={"pay": 2}), seed=0) == 20
    assert api.list_runs() == runs
    assert torch.get_rng_state().equal(generator)


def documented(heading):
    """The names in the first column of the tables under a heading."""
    section = PAGE.split(f"# {heading}\n")[1].split("\n#")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    return {name for cell in cells for name in re.findall(r"`(\w+)", cell)}


def test_the_manual_lists_exactly_the_public_names():
    assert documented("What is public") == set(api.__all__)
    assert all(getattr(api, name).__name__ == name for name in api.__all__)


def test_the_manual_names_every_parameter():
    for name in api.__all__:
        if inspect.isfunction(function := getattr(api, name)):
            for parameter in inspect.signature(function).parameters:
                assert re.search(rf"`[^`\n]*\b{parameter}\b[^`\n]*`", PAGE), (name, parameter)


def test_the_attributes_in_the_manual_exist():
    from agentctl.agents.connectors.base import Context
    from agentctl.agents.metrics.logger import MetricsLogger

    kinds = {
        name: getattr(api, name) for name in ("Run", "Checkpoint", "Episode", "Step", "Policy")
    }
    for heading, kind in (kinds | {"The context": Context, "The logger": MetricsLogger}).items():
        names = set(dir(kind))
        with suppress(TypeError):
            names |= {field.name for field in dataclasses.fields(kind)}
        assert documented(heading) and documented(heading) <= names, heading
