"""`--zoo-config`."""

from importlib.metadata import distribution
from pathlib import Path

import pytest
from helpers import same_weights, weights

from agentctl.config.zoo import zoo_layer

# Found without importing rl_zoo3, which would replace Gymnasium's TimeLimit for every test.
ZOO = Path(distribution("rl_zoo3").locate_file("rl_zoo3/hyperparams"))


def command(text, *flags, file="ppo.yml", env="CartPole-v1"):
    Path(file).write_text(text)
    return ["train", "sb3", env, "--zoo-config", file, *flags]


def entry(lines, env="CartPole-v1"):
    return f"{env}:\n" + "".join(f"  {line}\n" for line in lines.splitlines())


def translated(lines):
    Path("mine.yml").write_text(entry(lines))
    values = dict(zoo_layer(Path("mine.yml"), "CartPole-v1", is_atari=False, algo=None).values)
    assert values.pop("preset") == "none"
    return values


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("n_timesteps: !!float 1e5", {"steps": 100_000}),
        ("n_timesteps: 2e6", {"steps": 2_000_000}),
        ("policy: 'MlpPolicy'\nn_envs: 8", {"policy": "MlpPolicy", "n_envs": 8}),
        ("normalize: true", {"connectors": ["normalize", "scale_reward"]}),
        ("normalize: false", {"connectors": []}),
        ("normalize: \"{'norm_obs': True, 'norm_reward': False}\"", {"connectors": ["normalize"]}),
        (
            "normalize: dict(norm_obs=False, clip_reward=5)",
            {"connectors": ["scale_reward(clip=5)"]},
        ),
        (
            "frame_stack: 4\nnormalize: {norm_reward: false, clip_obs: 1e2}",
            {"connectors": ["normalize(clip=100.0)", "frame_stack(4)"]},
        ),
        (
            "vec_env_wrapper:\n- a.VecMonitor\n- a.VecFrameStack: {n_stack: 2}\n- a.VecNormalize",
            {"connectors": ["frame_stack(2)", "normalize", "scale_reward"]},
        ),
        ("env_wrapper: my.Wrapper", {"wrappers": ["my.Wrapper"]}),
        (
            "env_wrapper:\n- my.First:\n    size: 2\n- gymnasium.wrappers.old_home.ClipAction",
            {"wrappers": ["my.First(size=2)", "ClipAction"]},
        ),
        (
            "env_wrapper:\n- rl_zoo3.wrappers.FrameSkip: {skip: 2}\n"
            "- rl_zoo3.wrappers.YAMLCompatResizeObservation: {shape: [64, 64]}",
            {"wrappers": ["RepeatAction(num_repeats=2)", "ResizeObservation(shape=(64, 64))"]},
        ),
        (
            "callback:\n- my.First: {b: 1, a: 2}\n- my.Second",
            {"callbacks": ["my.First(a=2, b=1)", "my.Second"]},
        ),
        ("env_kwargs: {g: 3}", {"env_args": {"g": 3}}),
        (
            "env_kwargs: {g: 3, m: 1}\neval_env_kwargs: {g: 5}",
            {"env_args": {"g": 3, "m": 1}, "eval_env_args": {"g": 5, "m": "unset"}},
        ),
        ("env_kwargs: dict(g=3)", {"env_args": {"g": 3}}),
        ("learning_rate: 3e-4", {"set": {"learning_rate": 0.0003}}),
        ("monitor_kwargs: dict(info_keywords=('a',))\ncallback:", {}),
    ],
)
def test_each_key_becomes_a_setting(lines, expected):
    assert translated(lines) == expected


def test_constructor_arguments_reach_the_spec(cli):
    lines = """\
learning_rate: lin_1e-3
buffer_size: !!float 1e3
train_freq: [1, episode]
noise_type: 'ornstein-uhlenbeck'
noise_std: 0.5
policy_kwargs: "dict(net_arch=[8],
                     activation_fn=nn.GELU)"
replay_buffer_class: stable_baselines3.common.buffers.ReplayBuffer
replay_buffer_kwargs: "dict(handle_timeout_termination=False)"
"""
    train = command(entry(lines, "Pendulum-v1"), "--dry-run", file="td3.yml", env="Pendulum-v1")
    agent = cli.json(*train)["spec"]["agent"]
    expected = {
        "learning_rate": "lin_0.001",
        "buffer_size": 1000,
        "train_freq": [1, "episode"],
        "noise_type": "ornstein-uhlenbeck",
        "noise_std": 0.5,
        "policy_kwargs": {"net_arch": [8], "activation_fn": "nn.GELU"},
        "replay_buffer_class": "stable_baselines3.common.buffers.ReplayBuffer",
        "replay_buffer_kwargs": {"handle_timeout_termination": False},
    }
    assert agent["algo"] == "td3"
    assert {key: agent["hyperparameters"][key] for key in expected} == expected


@pytest.mark.parametrize(
    ("file", "algo", "env"),
    [
        ("ppo.yml", "ppo", "CartPole-v1"),
        ("ppo.yml", "ppo", "CarRacing-v3"),
        ("a2c.yml", "a2c", "ALE/Pong-v5"),
        ("dqn.yml", "dqn", "Acrobot-v1"),
        ("ppo_lstm.yml", "recurrent_ppo", "Acrobot-v1"),
        ("tqc.yml", "tqc", "MountainCarContinuous-v0"),
        ("qrdqn.yml", "qrdqn", "CartPole-v1"),
        ("trpo.yml", "trpo", "Pendulum-v1"),
    ],
)
@pytest.mark.slow
def test_the_zoos_own_files_give_the_agents_of_our_presets(cli, file, algo, env):
    train = ["train", "sb3", env, "--n-envs", 1, "--dry-run"]
    theirs = cli.json(*train, "--zoo-config", ZOO / file)["spec"]
    ours = cli.json(*train, "--algo", algo)["spec"]
    assert (theirs["agent"], theirs["steps"]) == (ours["agent"], ours["steps"])


def test_an_entry_trains_to_the_weights_of_the_same_flags(cli):
    lines = "n_timesteps: 64\nn_steps: 32\nbatch_size: 16\nn_epochs: 2\nnormalize: true"
    from_file = cli.json(*command(entry(lines), "--seed", 0, "--eval-episodes", 2))
    Path("ppo.yml").unlink()
    flags = ["--connector", "normalize", "--connector", "scale_reward"]
    assert same_weights(weights(from_file), weights(cli.train(*flags, env="CartPole-v1")))
    again = cli.json("eval", "--from", from_file["id"], "--episodes", 2)
    assert cli.rewards(again) == cli.rewards(from_file["evaluation"])


def test_flags_beat_the_file_which_beats_variables_and_config(cli, monkeypatch):
    Path("agentctl.toml").write_text(
        "[train]\nalgo = 'a2c'\nseed = 1\nsteps = 1\nn_envs = 1\nconnectors = ['flatten']\n"
        "set = { gamma = 0.1, ent_coef = 0.1 }"
    )
    monkeypatch.setenv("AGENTCTL_STEPS", "2")
    monkeypatch.setenv("AGENTCTL_N_ENVS", "2")
    text = entry("n_timesteps: 3\ngamma: 0.3\nvf_coef: 0.3")
    plan = cli.json(*command(text, "--set", "vf_coef=0.4", "--dry-run"))
    spec, agent = plan["spec"], plan["spec"]["agent"]
    assert (agent["algo"], spec["seed"], agent["n_envs"], spec["steps"]) == ("ppo", 1, 2, 3)
    assert agent["connectors"] == ["flatten"]
    given = [agent["hyperparameters"][key] for key in ("ent_coef", "gamma", "vf_coef", "n_steps")]
    # CartPole's preset has n_steps = 32. SB3's default shows that it is off.
    assert given == [0.1, 0.3, 0.4, 2048]
    assert plan["sources"]["set.gamma"] == "ppo.yml [CartPole-v1]"
    flagged = cli.json(*command(text, "--algo", "trpo", "--dry-run"), status=2)
    assert "trpo has no setting" in flagged["error"]


@pytest.mark.parametrize(
    ("env", "is_atari", "steps"),
    [("Own-v0", False, 1), ("my:Own-v0", False, 1), ("Pong-v4", True, 2), ("Other-v0", False, 3)],
)
def test_one_entry_applies_and_none_is_merged_into_it(env, is_atari, steps):
    Path("dqn.yml").write_text(
        "base: &base {n_timesteps: 9}\nOwn-v0: {<<: *base, n_timesteps: 1}\n"
        "atari: {n_timesteps: 2}\ndefault: {n_timesteps: 3, n_envs: 3}"
    )
    values = zoo_layer(Path("dqn.yml"), env, is_atari=is_atari, algo=None).values
    assert (values["steps"], "n_envs" in values) == (steps, steps == 3)


@pytest.mark.parametrize(
    "line",
    [
        "policy_kwargs: \"dict(net_arch=open('ran', 'w'))\"",
        "policy_kwargs: \"open('ran', 'w')\"",
        "normalize: \"open('ran', 'w')\"",
        "learning_rate: \"lin_open('ran', 'w')\"",
        "env_kwargs: \"dict(g=open('ran', 'w'))\"",
        "frame_stack: \"open('ran', 'w')\"",
        "env_wrapper: \"open('ran', 'w')\"",
        "gamma: !!python/object/apply:builtins.open [ran, w]",
    ],
)
def test_values_that_would_run_code_run_none(cli, line):
    assert cli.refusal(*command(entry(line)))
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "should map env ids"),
        ("- CartPole-v1", "should map env ids"),
        ("CartPole-v1:\n\tgamma: 1", "not plain YAML at line 2"),
        ("CartPole-v1:", "should hold `key: value` lines"),
        ("CartPole-v0: {gamma: 1}", "Did you mean CartPole-v0?"),
        (entry("n_timesteps: soon"), "ppo.yml [CartPole-v1]: n_timesteps: expected a whole number"),
        (entry("gama: 0.9"), "Did you mean gamma?"),
        (entry("gamma: 2026-01-01"), "cannot be stored"),
        (entry("gamma: &loop [*loop]"), "Check its *aliases"),
        (entry("gamma: !!bool maybe"), "not plain YAML"),
        (entry("env_kwargs: 3"), "env_kwargs: expected a table"),
        (entry("callback: rl_zoo3.callbacks.ParallelTrainCallback"), "trains in a thread"),
        (entry("model_class: sac"), "replay_buffer_class: HerReplayBuffer"),
        (entry("normalize: 3"), "should be true, false or a dict"),
        (entry("normalize: dict(epsilon=1)"), "nothing like epsilon"),
        (entry("vec_env_wrapper: my.VecOdd"), "what my.VecOdd does"),
        (entry("env_wrapper: absent.Wrapper"), "No module named 'absent'"),
        (entry("env_wrapper:\n- my.Wrapper:\n  size: 2"), "indent the arguments of my.Wrapper"),
        (entry("env_wrapper:\n- my.Wrapper: 2"), "should be `key: value` lines"),
        (entry("env_wrapper:\n- rl_zoo3.wrappers.FrameSkip: {n: 2}"), "the wrong arguments"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(cli, text, message):
    assert message in cli.refusal(*command(text))


def test_files_that_cannot_apply_are_refused(cli):
    train = ["train", "sb3", "CartPole-v1", "--zoo-config"]
    assert "Cannot read absent.yml" in cli.refusal(*train, "absent.yml")
    assert "Is a directory" in cli.refusal(*train, ".")
    assert "the algorithm ars" in cli.refusal(*train, ZOO / "ars.yml")
    parent = cli.train(env="CartPole-v1", steps=32, episodes=0)
    assert "Drop --zoo-config" in cli.refusal(*train, ZOO / "ppo.yml", "--from", parent["id"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_reads_the_same(encoding):
    Path("ppo.yml").write_bytes("# réglé\r\ndefault:\r\n  n_envs: 3\r\n".encode(encoding))
    assert zoo_layer(Path("ppo.yml"), "Any-v0", is_atari=False, algo=None).values["n_envs"] == 3
