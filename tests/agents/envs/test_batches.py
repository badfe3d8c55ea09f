"""Batches of envs: against the same env as copies, and through each command."""

import runpy
from contextlib import chdir, closing
from pathlib import Path

import numpy as np
import pytest
from helpers import checkpoint_of, each

from agentctl import api
from agentctl.agents import events
from agentctl.agents.collectors.vector import on_policy, stepping
from agentctl.agents.jobs import checkpointer, training_loop
from agentctl.agents.jobs.kinds import TRAINING_KINDS
from agentctl.agents.jobs.vector import VectorTraining
from agentctl.agents.specs.training import TrainSpec

COPIES, IDLING = "batch_envs:Walker", "batch_envs:Walkers"
# Those that keep all copies in step, and so give the very weights of copies.
IN_STEP = [
    (IDLING, {"mode": "SameStep"}),
    (IDLING, {"mode": "Disabled"}),
    ("batch_envs:Sb3Walkers", {}),
    ("batch_envs:dummies", {}),
    *(("batch_envs:synced", {"mode": mode}) for mode in ("NextStep", "SameStep", "Disabled")),
]
SMALL = {"policy_kwargs": {"net_arch": [8]}}
SETS = {
    "ppo": SMALL | {"n_steps": 16, "batch_size": 24, "n_epochs": 2},
    "dqn": SMALL | {"learning_starts": 24, "batch_size": 8, "buffer_size": 600},
}
INFO = ["pace:mean"]
PPO = ("--set", "n_steps=16", "--set", "batch_size=24", "--set", "n_epochs=2")


class Trained:
    """A training of 3 envs that has run with no store."""

    def __init__(self, folder, env, args, algo="ppo", steps=96, more=None, **settings):
        settings = {
            "algo": algo,
            "env_args": args,
            "steps": steps,
            "seed": 4,
            "n_envs": 3,
            **settings,
        }
        settings |= {"eval_episodes": 0, "set": SETS.get(algo, {}) | (more or {})}
        spec, seen = TRAINING_KINDS[TrainSpec.KIND].resolve(env, settings, None), []
        with closing(job := VectorTraining(spec, None)):
            start = job.start
            job.start = lambda *given: setattr(self, "parts", start(*given)) or self.parts
            job.run(folder, seen.append, lambda: False)
        self.model, self.pipelines = job.context.model, job.context.envs.pipelines
        self.weights = [e for e in seen if isinstance(e, events.CheckpointSaved)][-1].weights_sha256
        self.episodes = [
            (e.step, e.reward, e.length, e.ended_by, e.info)
            for e in seen
            if isinstance(e, events.EpisodeEnded)
        ]

    def rollout(self):
        """The last rollout's transitions that were learnt from, by their observation."""
        if hasattr(self.parts[1], "collector"):
            learner = self.parts[1].collector.learners[0]
            table, rows = learner.networks.rollout, learner.rows
            columns = table.observations[rows], table.advantages[rows], table.returns[rows]
        else:
            buffer = self.model.rollout_buffer
            columns = buffer.observations, buffer.advantages[:, 0], buffer.returns[:, 0]
        found = {tuple(seen): numbers for seen, *numbers in zip(*columns, strict=True)}
        assert len(found) == len(columns[0])
        return found

    def replay(self):
        buffer = self.model.replay_buffer
        names = "observations", "next_observations", "rewards", "dones", "timeouts"
        count = buffer.size() * buffer.n_envs
        table = np.hstack([getattr(buffer, n)[: buffer.size()].reshape(count, -1) for n in names])
        return sorted(map(tuple, table.tolist()))


@pytest.fixture
def trained(tmp_path_factory):
    return lambda *given, **named: Trained(tmp_path_factory.mktemp("run"), *given, **named)


@pytest.mark.slow
@pytest.mark.parametrize("algo", SETS)
@pytest.mark.parametrize(
    "settings",
    [
        {"info": INFO},
        {"connectors": ["normalize", "scale_reward"]},
        {"engine": "stock", "connectors": ["frame_stack(2)"]},
    ],
    ids=["plain", "normalized", "stock"],
)
def test_a_batch_that_keeps_in_step_trains_as_copies_do(trained, algo, settings):
    copies = trained(COPIES, {"pays": 1.0}, algo, **settings)
    assert {episode[3] for episode in copies.episodes} == {"terminated", "truncated"}
    for env, args in IN_STEP if "info" in settings else IN_STEP[::2]:
        batch = trained(env, {"pays": 1.0, **args}, algo, **settings)
        assert (batch.episodes, batch.weights) == (copies.episodes, copies.weights), (env, args)


@pytest.mark.parametrize("engine", ["fast", "stock"])
@pytest.mark.parametrize("connectors", [[], ["frame_stack(2)", "time_feature(8)"]])
def test_an_idle_step_is_in_no_rollout_and_changes_no_advantage(trained, engine, connectors):
    settings = {"steps": 1, "engine": engine, "connectors": connectors, "info": INFO}
    copies, batch = trained(COPIES, {}, **settings), trained(IDLING, {}, **settings)
    ours, theirs = batch.rollout(), copies.rollout()
    assert ours.keys() < theirs.keys()
    assert len(ours) == batch.model.num_timesteps
    assert all(any(e[1:] == other[1:] for other in copies.episodes) for e in batch.episodes)
    # The rollouts cut each copy's last episode off at different steps.
    who, episode = (3, 4) if connectors else (0, 1)
    latest = {seen[who]: seen[episode] for seen in sorted(ours, key=lambda seen: seen[episode])}
    whole = [seen for seen in ours if seen[episode] < latest[seen[who]]]
    assert len(whole) > 24
    np.testing.assert_allclose([ours[k] for k in whole], [theirs[k] for k in whole], rtol=1e-6)


@pytest.mark.parametrize("engine", ["fast", "stock"])
def test_an_idle_step_is_in_no_replay_buffer(trained, engine):
    batch = trained(IDLING, {}, "dqn", engine=engine, replay="prioritized")
    stored = batch.replay()
    assert len(set(stored)) == len(stored) == batch.model.num_timesteps >= 96
    # Each copy's transitions are the first that it has as a single env.
    for who in 4, 5, 6:
        ours = [row for row in stored if row[0] == who]
        if who == 4:
            copies = trained(COPIES, {}, "dqn", steps=144, engine=engine).replay()
        assert ours == [row for row in copies if row[0] == who][: len(ours)]
    buffer = batch.model.replay_buffer
    assert buffer.priorities[: buffer.size()].all()


def test_connectors_learn_nothing_from_an_idle_step(trained, monkeypatch):
    settings = {"connectors": ["normalize", "scale_reward"], "steps": 60}
    in_place = trained(IDLING, {}, **settings)
    state, steps = in_place.pipelines.state(), in_place.model.num_timesteps
    waiting = in_place.parts[1].collector.envs.venv.batch.waiting
    assert round(state["scale_reward/count"].item()) == steps
    assert round(state["normalize/count"].item()) == steps + 3 - np.sum(
        waiting is not None and waiting
    )
    monkeypatch.setattr(stepping.InPlaceScaling, "suits", lambda _: False)
    assert trained(IDLING, {}, **settings).weights == in_place.weights


@pytest.mark.parametrize(("dtype", "n_envs"), [("float32", 1), ("float32", 27), ("float64", 5)])
def test_compiled_scaling_has_the_bits_of_the_connectors(trained, monkeypatch, dtype, n_envs):
    def outcome():
        settings = {"connectors": ["normalize(clip=1.5)", "scale_reward(clip=2)"], "n_envs": n_envs}
        run = trained("batch_envs:Noise", {"dtype": dtype}, **settings)
        state = {key: value.tobytes() for key, value in run.pipelines.state().items()}
        return type(run.parts[1].collector.stepper), run.weights, state

    kind, *compiled = outcome()
    assert kind is stepping.DirectStepper
    monkeypatch.setattr(stepping.InPlaceScaling, "suits", lambda _: False)
    assert outcome() == (stepping.VecEnvStepper, *compiled)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "args", "algo", "more"),
    [
        ("batch_envs:MaskedWalkers", {}, "maskable_ppo", SETS["ppo"]),
        ("batch_envs:synced", {"masked": True}, "maskable_ppo", SETS["ppo"]),
        ("batch_envs:dummies", {"masked": True}, "maskable_ppo", SETS["ppo"]),
        ("batch_envs:Pairs", {}, "a2c", SMALL),
        ("batch_envs:Pairs", {}, "dqn", {}),
        (IDLING, {"acts": "vector"}, "sac", SETS["dqn"] | {"train_freq": 8}),
    ],
)
def test_both_engines_play_the_same_steps_of_a_batch(trained, env, args, algo, more):
    fast, stock = (trained(env, args, algo, 60, more, engine=name) for name in ("fast", "stock"))
    assert fast.episodes == stock.episodes != []
    pairs = zip(fast.model.policy.parameters(), stock.model.policy.parameters(), strict=True)
    assert all(np.allclose(a.detach(), b.detach(), atol=0.02) for a, b in pairs)


@pytest.mark.parametrize(
    ("env", "args", "algo", "more"),
    [
        ("batch_envs:MaskedWalkers", {}, "maskable_ppo", SETS["ppo"]),
        (IDLING, {"acts": "vector"}, "ppo", {"use_sde": True, "sde_sample_freq": 4}),
    ],
)
def test_valuing_at_each_step_changes_no_bit(trained, monkeypatch, env, args, algo, more):
    afterwards = trained(env, args, algo, more=more).weights
    monkeypatch.setattr(on_policy, "MIN_EVALUATED_ROWS", 1)
    assert trained(env, args, algo, more=more).weights == afterwards


def test_a_recurrent_model_masks_idle_steps(trained):
    more = {
        "n_steps": 16,
        "batch_size": 48,
        "n_epochs": 1,
        "policy_kwargs": {"lstm_hidden_size": 4},
    }
    model = trained(IDLING, {}, "recurrent_ppo", 1, more, engine="stock").model
    batch = next(model.rollout_buffer.get())
    assert batch.mask.sum() == model.num_timesteps < 48
    real = batch.mask.bool()
    assert (batch.episode_starts[real].bool() == (batch.observations[real, 2] == 0)).all()


@pytest.mark.parametrize("engine", ["fast", "stock"])
def test_a_callback_takes_no_idle_step_for_an_episode(trained, engine):
    stop = "stable_baselines3.common.callbacks.StopTrainingOnMaxEpisodes(2)"
    assert len(trained(IDLING, {}, engine=engine, callbacks=[stop]).episodes) == 6


@pytest.mark.slow
def test_an_evaluation_of_a_batch_has_the_episodes_of_the_single_env(cli, tmp_path):
    def played(env, *flags):
        command = ["eval", "--baseline", "random", "--env", f"batch_envs:{env}", "--episodes", 7]
        command += ["--env-arg", "pays=1", "--info", "pace:max", "--trace", "steps.jsonl"]
        run = cli.json(*command, *flags)
        return cli.episodes(run), (tmp_path / "steps.jsonl").read_text()

    expected = played("Walker")
    assert played("Walkers", "--n-envs", 2) == expected
    assert played("three", "--env-arg", "mode=SameStep") == expected
    # SB3 has no way to say that a step has both terminated and truncated.
    assert played("Sb3Walkers")[0] == expected[0]
    assert played("MaskedWalkers")[0] == played("MaskedWalker")[0]


@pytest.mark.slow
def test_a_vectorized_id_is_recorded_repeated_evaluated_and_exported(cli, tmp_path, capfd):
    flags = "--vectorized", "--n-envs", 8, "--steps", 600, "--eval-episodes", 2, "--preset", "none"
    run = cli.json("train", "sb3", "CartPole-v1", *flags, *PPO, "--connector", "normalize")
    episodes = cli.episodes(run)
    assert all(e["reward"] == e["length"] for e in episodes)
    assert len(episodes) == run["metrics"]["episode_count"] > 10
    assert sum(e["length"] for e in episodes) <= run["metrics"]["step_count"]
    assert cli.episodes(cli.json("rerun", run["id"])) == episodes
    evaluation = cli.json("eval", "--from", run["id"], "--episodes", 2, "--n-envs", 1)
    assert evaluation["spec"]["environment"] == run["spec"]["environment"]
    assert evaluation["reward"] == run["reward"]
    policy = api.load_policy(run["id"])
    assert policy.act(policy.make_env().reset(seed=0)[0]) in (0, 1)
    cli.text("export", run["id"], "-o", "model.onnx")
    assert_script_plays_first_episode(cli, run, capfd)


def assert_script_plays_first_episode(cli, run, capfd):
    first = cli.rewards(cli.json("eval", "--from", run["id"], "--episodes", 1))[0]
    cli.text("export", run["id"], "--format", "sb3", "-o", "plain")
    with chdir("plain"):
        Path("play.py").write_text(
            Path("README.md").read_text().split("```")[1].removeprefix("python")
        )
        runpy.run_path("play.py")
    assert float(capfd.readouterr().out) == pytest.approx(first)


@pytest.mark.slow
@pytest.mark.parametrize("env", ["three", "Sb3Walkers", "MaskedWalkers"])
def test_an_exported_script_plays_a_batch(cli, capfd, env):
    flags = "--env-arg", "pays=1", "--steps", 16, "--eval-episodes", 0, "--n-envs", 3
    assert_script_plays_first_episode(
        cli, cli.json("train", "sb3", f"batch_envs:{env}", *flags, *PPO), capfd
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "args", "flags"),
    [
        ("ppo", ["kind=CartPole"], each("--connector", ["normalize", "scale_reward"])),
        ("ppo", ["kind=synced"], ["--engine", "stock"]),
        ("dqn", [], ["--info", "pace:sum", "--set", "learning_starts=24"]),
        ("ppo", ["is_opaque=True"], []),
    ],
)
def test_a_resume_of_a_batch_is_exact_or_says_that_it_is_not(cli, monkeypatch, algo, args, flags):
    # The run then gives up the rollout in which it is stopped.
    monkeypatch.setattr(training_loop, "STOP_GRACE_SECONDS", 0.0)
    monkeypatch.setattr(checkpointer, "MARK_COST_RATIO", 0)
    command = "train", "sb3", "batch_envs:Tripping", "--algo", algo, "--n-envs", 3, "--seed", 1
    command += (*each("--env-arg", args), *flags, *(PPO if algo == "ppo" else ()))
    command += "--steps", 144, "--eval-episodes", 0
    stopped = cli.json(*command, status=130)
    resumed, unbroken = cli.json("resume", stopped["id"]), cli.json(*command)
    weights = [checkpoint_of(run, "final")["weights_sha256"] for run in (resumed, unbroken)]
    if args == ["is_opaque=True"]:
        assert "Not restored: the episodes that were under way (Tripping.sim" in resumed["notes"][0]
        return
    assert weights[0] == weights[1], resumed["notes"]
    assert resumed["notes"][0].startswith("Restored: the random generators; the envs")
    rest = cli.rewards(resumed)
    assert rest == cli.rewards(unbroken)[-len(rest) :]
    key = "training_episode_count"
    assert resumed["metrics"][key] == unbroken["metrics"][key]


@pytest.mark.slow
def test_envpool_takes_the_seeds_of_a_run(cli, capfd):
    pytest.importorskip("envpool")
    flags = "--n-envs", 3, "--steps", 192, "--eval-episodes", 3, *PPO
    first, again, other = (
        cli.json("train", "sb3", "envpool:CartPole-v1", *flags, "--seed", n) for n in (1, 1, 2)
    )
    assert cli.rewards(first) == cli.rewards(again) != cli.rewards(other)
    assert all(e["reward"] == e["length"] for e in cli.episodes(first))
    assert (first["metrics"]["step_count"], first["reward"]) == (192, again["reward"])
    assert_script_plays_first_episode(cli, first, capfd)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            (IDLING, "--wrapper", "ClipAction"),
            "--wrapper with a batch of envs",
        ),
        ((IDLING, "--subprocess"), "--subprocess"),
        ((IDLING, "--env-runners", 1), "--env-runners"),
        ((IDLING, "--env-arg", "num_envs=2"), "from --n-envs"),
        ((IDLING, "--n-envs", 2, "--algo", "dqn", "--set", "n_steps=3"), "spends a step on"),
        (("batch_envs:three", "--n-envs", 2), "makes 3 copies, and not 2"),
        (("batch_envs:normalized",), "add --connector normalize"),
        (("Pendulum-v1", "--vectorized"), "no id with a vector_entry_point"),
    ],
)
def test_what_cannot_work_on_a_batch_is_refused(cli, arguments, message):
    assert message in cli.refusal("train", "sb3", *arguments)


def test_a_batch_that_resets_otherwise_than_it_says_is_stopped(trained):
    with pytest.raises(Exception, match="SAME_STEP"):
        trained(IDLING, {"mode": "SameStep", "declares": False})


@pytest.mark.parametrize(
    ("fault", "message"),
    [("paid", "did more than reset"), ("final_observation", "SAME_STEP"), ("mask", "reset_mask")],
)
def test_a_wrong_way_to_reset_is_seen_by_each_of_its_signs(trained, fault, message):
    with pytest.raises(Exception, match=message):
        trained("batch_envs:mistaken", {"fault": fault})


def test_the_code_of_an_ids_batch_is_stored_and_hashed(cli, tmp_path):
    (tmp_path / "herd.py").write_text("from batch_envs import Walkers as Herd")
    (tmp_path / "herd_ids.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Herd-v0', 'batch_envs:Walker', vector_entry_point='herd:Herd')"
    )
    command = "eval", "--baseline", "random", "--env", "herd_ids:Herd-v0", "--vectorized"
    assert {"herd.py", "herd_ids.py"} <= set(cli.json(*command, "--episodes", 1)["code"])
