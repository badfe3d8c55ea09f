"""The table of logged steps, and each algorithm's gradients against autograd."""

from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from datasets_by_hand import episode, write_dataset
from torch.nn.functional import mse_loss
from toy_envs import SPACES

from agentctl import api
from agentctl.agents.engines.fast.buffers.table import Batches
from agentctl.agents.engines.fast.learners.offline import LEARNERS
from agentctl.agents.jobs.kinds import build_job
from agentctl.runs.inputs import input_folders
from agentctl.runs.plans.trainings import Request
from agentctl.runs.workspace import open_workspace

LOPSIDED = gym.spaces.Box(np.float32([0, -4]), np.float32([1, 8]))


def job_on(name, algo="bc", **flags):
    flags = {"datasets": [name], "algo": algo, "seed": 0, "holdout": 0, **flags}
    with open_workspace() as workspace:
        spec = Request(None, flags, kind="offline").plan(workspace).spec
        return build_job(spec, None, input_folders(workspace.store, spec))


def with_a_batch(job):
    learner = LEARNERS[job.spec.algo](job.model, 1, job.spec.own_settings)
    Batches(job.build_table(), learner.batch).draw()
    names = "observations", "actions", "rewards", "discounts", "next_observations"
    return learner, [torch.tensor(getattr(learner.batch, name)) for name in names]


def assert_gradients(parameters, loss):
    pairs = list(parameters.by_tensor(parameters.gradients))
    expected = torch.autograd.grad(loss, [tensor for tensor, _ in pairs], materialize_grads=True)
    assert max(grad.abs().max() for grad in expected) > 1e-3
    found = [torch.tensor(grad) for _, grad in pairs]
    torch.testing.assert_close(found, list(expected), atol=2e-6, rtol=1e-4)


def test_returns_run_to_the_end_and_only_a_truncated_one_is_bootstrapped():
    write_dataset("a", episodes := [episode([1, 2, 4]), episode([8, 16], is_terminated=False)])
    table = job_on("a", set={"gamma": 0.5}).build_table()
    assert table.rewards.tolist() == [3, 4, 4, 16, 16]
    assert table.discounts.tolist() == [0, 0, 0, 0.25, 0.5]
    np.testing.assert_array_equal(
        table.observations[table.following[3:]], episodes[1].observations[[2, 2]]
    )


def test_transitions_end_on_their_own_episodes_last_observation():
    episodes = [episode([1, 2], acts=LOPSIDED), episode([4, 8], False, acts=LOPSIDED)]
    episodes[0].actions[0] = [1, -1]
    write_dataset("a", episodes, acts=LOPSIDED)
    table = job_on("a", "td3_bc", set={"gamma": 0.5}, connectors="none").build_table()
    assert (table.rewards.tolist(), table.discounts.tolist()) == ([1, 2, 4, 8], [0.5, 0, 0.5, 0.5])
    following = np.concatenate([each.observations[1:] for each in episodes])
    np.testing.assert_array_equal(table.observations[table.following], following)
    assert table.actions[0].tolist() == [1, -0.5]


def test_held_out_episodes_are_whole_and_never_drawn():
    write_dataset("a", [episode([index] * (index + 1)) for index in range(10)])
    job = job_on("a", holdout=0.3, set={"gamma": 0, "batch_size": 4})
    table, batch = job.build_table(), LEARNERS["bc"](job.model, 1, job.spec.own_settings).batch
    batches, drawn = Batches(table, batch), set()
    held_out = [reward for count in batches.held_out() for reward in batch.rewards[:count]]
    for _ in range(300):
        batches.draw()
        drawn |= set(batch.rewards)
    assert len(set(held_out)) == 3
    assert len(held_out) == sum(index + 1 for index in set(held_out))
    assert drawn == set(range(10)) - set(held_out)


@pytest.mark.parametrize(
    "connectors",
    [
        ["normalize"],
        ["frame_stack(3)", "normalize", "scale_reward"],
        ["prev_action_reward", "time_feature", "rescale_actions"],
    ],
)
def test_the_model_learns_from_what_it_will_see_when_it_acts(connectors):
    from agentctl.agents.connectors.base import Step

    limit = {"max_episode_steps": 6}
    api.evaluate(baseline="random", env="Pendulum-v1", env_args=limit, episodes=3, dataset="a")
    with closing(job := job_on("a", connectors=connectors)):
        table = job.build_table()
    acting = job._pipelines.another()
    acting.load_state(job._pipelines.state())
    for stage in acting.env_to_module:
        object.__setattr__(stage.connector.context, "training", False)
    env = gym.make("Pendulum-v1", **limit)
    seen = [acting.reset(env.reset(seed=4_000_001)[0][None], [{}])]
    for action in map(acting.to_env, table.actions[6:12, None]):
        observation, reward, *_ = env.step(action[0])
        step = Step(observation[None], action, np.float32([reward]), np.array([False]), [{}], [{}])
        acting.to_module(step)
        seen.append(np.copy(step.observations))
    rows = [*range(6, 12), table.following[11]]
    np.testing.assert_allclose(table.observations[rows], np.concatenate(seen), atol=1e-5)
    if connectors == ["normalize"]:
        np.testing.assert_allclose(table.observations.mean(0), 0, atol=1e-3)


@pytest.mark.parametrize(
    ("algo", "sees", "acts"),
    [
        ("bc", "vector", "discrete"),
        ("bc", "discrete", "multi_binary"),
        ("bc", "vector", "matrix"),
        ("marwil", "vector", "vector"),
        ("marwil", "vector", "multi_discrete"),
    ],
)
def test_the_gradients_of_bc_and_marwil(algo, sees, acts):
    write_dataset("a", sees=SPACES[sees](), acts=SPACES[acts]())
    own = {"beta": 2, "max_weight": 5} if algo == "marwil" else {}
    job = job_on("a", algo, set={"batch_size": 32, "ent_coef": 0.1, **own})
    learner, (observations, actions, rewards, discounts, lasts) = with_a_batch(job)
    learner.gradient_step()

    policy = job.model.policy
    actions = actions.long()[:, 0] if acts == "discrete" else actions
    values, log_probs, entropies = policy.evaluate_actions(observations, actions)
    returns = (rewards + discounts * policy.predict_values(lasts)[:, 0]).detach()
    advantages = returns - values[:, 0].detach()
    weights = (
        (own.get("beta", 0) * advantages / advantages.square().mean().sqrt()).exp().clamp(max=5)
    )
    assert not own or weights.min() < weights.max() == 5
    loss = -(weights * log_probs).mean() - 0.1 * entropies.mean() + mse_loss(values[:, 0], returns)
    assert_gradients(learner.parameters[0], loss)


def test_the_gradients_of_td3_bc():
    write_dataset("a", acts=LOPSIDED)
    settings = {"batch_size": 32, "alpha": 1.5, "target_policy_noise": 0, "learning_rate": 0}
    job = job_on("a", "td3_bc", set=settings | {"policy_kwargs": {"net_arch": [24, 24]}})
    learner, (observations, actions, rewards, discounts, following) = with_a_batch(job)
    for optimizer in learner.optimizers:
        optimizer.learning_rate = 0
    learner.meter = SimpleNamespace(target_updated=partial((updated := []).append, True))
    learner.gradient_step()
    assert updated

    model = job.model
    next_values = torch.cat(model.critic_target(following, model.actor_target(following)), 1)
    targets = (rewards + discounts * next_values.min(1)[0]).detach()[:, None]
    critic_loss = sum(mse_loss(values, targets) for values in model.critic(observations, actions))
    assert_gradients(learner.parameters[1], critic_loss)
    proposed = model.actor(observations)
    values = model.critic.q1_forward(observations, proposed)
    actor_loss = -1.5 / values.abs().mean().detach() * values.mean() + mse_loss(proposed, actions)
    assert_gradients(learner.parameters[0], actor_loss)


@pytest.mark.parametrize("algo", ["bc", "td3_bc"])
def test_the_validation_loss_is_that_of_every_held_out_step(algo):
    write_dataset(Path("a").name, acts=LOPSIDED)
    job = job_on("a", algo, holdout=0.5, set={"batch_size": 5})
    table, learner = job.build_table(), LEARNERS[algo](job.model, 1, job.spec.own_settings)
    rows, policy = slice(table.training_size, table.size), job.model.policy
    observations, actions = (
        torch.tensor(table.observations[rows]),
        torch.tensor(table.actions[rows]),
    )
    if algo == "bc":
        expected = -policy.evaluate_actions(observations, actions)[1].mean()
    else:
        expected = mse_loss(policy.actor(observations), actions)
    found = learner.validation_loss(Batches(table, learner.batch).held_out())
    assert (len(actions), found) == (12, pytest.approx(expected.item(), rel=1e-5))
