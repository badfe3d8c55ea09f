"""The fast engine does what SB3 does: the same episodes, weights, losses and gradients."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import each, folder_of, quick, same_weights, weights
from stable_baselines3 import A2C, DQN, PPO
from warm_python import run_python

CARTPOLE, PENDULUM, LAKE, GRADED = "CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "toy_envs:Graded"
SHORT = "--env-arg max_episode_steps=12"
SDE = "use_sde=True sde_sample_freq=4"
TF_RMSPROP = "policy_kwargs.optimizer_class=RMSpropTFLike"
STRICT, REACH = "contrib_envs:Strict", "resume_envs:Reach"
HER = "replay_buffer_class=HerReplayBuffer replay_buffer_kwargs.copy_info_dict=True"
SEES_MULTI, SEES_BITS = "--env-arg sees=multi_discrete", "--env-arg sees=multi_binary"
ACTIVATION = "policy_kwargs.activation_fn=nn."
EAGER = "target_update_interval=20 exploration_fraction=0.5 learning_rate=1e-3"
SHOWN, GRID_VIEW = "network_cases:Shown", "--env-arg sees=grid"
MIXED = "mixed_envs:Mixed"
OWN = "policy_kwargs.features_extractor_class=network_cases."
SHARED, APART = (f"policy_kwargs.share_features_extractor={flag}" for flag in (True, False))
LSTM, ONE_LSTM = "policy_kwargs.lstm_hidden_size", "policy_kwargs.enable_critic_lstm=False"
# A bias before a batch norm can have a gradient of mere rounding, which a tiny eps would magnify.
NARROW = "policy_kwargs.net_arch=[20,9] policy_kwargs.optimizer_kwargs=dict(eps=1e-4)"

# Algorithm, env, settings, flags.
GRID = [
    ("ppo", CARTPOLE, "", ""),
    ("ppo", CARTPOLE, "batch_size=20 ent_coef=0.05 vf_coef=0.9", f"--n-envs 3 {SHORT}"),
    ("ppo", CARTPOLE, "learning_rate=lin_3e-3 clip_range=0.05 clip_range_vf=0.02", ""),
    ("ppo", CARTPOLE, "learning_rate=5e-3 target_kl=0.0005 n_epochs=6", ""),
    ("ppo", CARTPOLE, "normalize_advantage=False max_grad_norm=100 gae_lambda=0.5 gamma=0.9", ""),
    ("ppo", CARTPOLE, "n_steps=33 policy_kwargs.net_arch=[]", ""),
    ("ppo", CARTPOLE, "policy_kwargs=dict(net_arch=dict(pi=[7],vf=[9,5,3]))", "--n-envs 2"),
    ("ppo", CARTPOLE, "policy_kwargs=dict(activation_fn=nn.ReLU,ortho_init=False)", ""),
    ("ppo", CARTPOLE, "policy_kwargs.share_features_extractor=False", "--connector frame_stack(3)"),
    ("ppo", CARTPOLE, "policy_kwargs.optimizer_kwargs=dict(weight_decay=0.1,eps=1e-5)", ""),
    ("ppo", PENDULUM, "policy_kwargs.optimizer_class=optim.AdamW", SHORT),
    ("ppo", LAKE, "ent_coef=0.01", "--n-envs 2"),
    ("ppo", PENDULUM, "ent_coef=0.01 policy_kwargs.log_std_init=1", f"--n-envs 2 {SHORT}"),
    ("ppo", PENDULUM, "", f"--connector normalize --connector scale_reward --n-envs 2 {SHORT}"),
    ("ppo", PENDULUM, f"{SDE} ent_coef=0.01", SHORT),
    ("ppo", PENDULUM, "use_sde=True policy_kwargs.use_expln=True", f"--n-envs 4 {SHORT}"),
    (
        "ppo",
        GRADED,
        f"{SDE} policy_kwargs=dict(full_std=False,log_std_init=-1)",
        "--env-arg acts=vector --n-envs 2",
    ),
    (
        "ppo",
        PENDULUM,
        f"{SDE} ent_coef=0.1 policy_kwargs=dict(squash_output=True,log_std_init=-2)",
        SHORT,
    ),
    ("ppo", GRADED, "", "--env-arg acts=vector --env-arg ends=both --n-envs 6"),
    ("ppo", GRADED, "", "--env-arg sees=matrix --env-arg acts=matrix --env-arg ends=truncated"),
    ("ppo", "toy_envs:GlobalDice", "", "--n-envs 2"),
    ("a2c", CARTPOLE, "", ""),
    (
        "a2c",
        CARTPOLE,
        "normalize_advantage=True ent_coef=0.02 gae_lambda=0.9",
        f"--n-envs 4 {SHORT}",
    ),
    ("a2c", CARTPOLE, f"use_rms_prop=False {TF_RMSPROP}", "--n-envs 2"),
    ("a2c", "Taxi-v4", "use_rms_prop=False learning_rate=lin_1e-3", SHORT),
    ("a2c", PENDULUM, "n_steps=8", f"--connector normalize {SHORT}"),
    ("a2c", PENDULUM, f"{SDE} policy_kwargs.log_std_init=-2", f"--n-envs 2 {SHORT}"),
    ("a2c", "toy_envs:GlobalDice", "", ""),
    ("dqn", CARTPOLE, "", ""),
    ("dqn", CARTPOLE, f"{EAGER} tau=0.3 gradient_steps=-1 train_freq=2", f"--n-envs 3 {SHORT}"),
    ("dqn", CARTPOLE, f"{EAGER} train_freq=(1,'episode') gradient_steps=3 buffer_size=50", ""),
    ("dqn", CARTPOLE, f"{EAGER} n_steps=3 max_grad_norm=0.1", f"--n-envs 2 {SHORT}"),
    ("dqn", CARTPOLE, EAGER, f"--connector normalize --connector scale_reward {SHORT}"),
    (
        "dqn",
        CARTPOLE,
        f"{EAGER} buffer_size=60 optimize_memory_usage=True "
        "replay_buffer_kwargs=dict(handle_timeout_termination=False)",
        "",
    ),
    ("dqn", LAKE, "learning_rate=lin_1e-3 policy_kwargs.activation_fn=nn.Tanh", "--n-envs 2"),
    ("dqn", "toy_envs:GlobalDice", EAGER, "--env-arg sees=matrix"),
    ("sac", PENDULUM, "", SHORT),
    ("sac", PENDULUM, "ent_coef=0.2 target_update_interval=2 gradient_steps=3 train_freq=4", SHORT),
    (
        "sac",
        PENDULUM,
        "ent_coef=auto_0.1 n_steps=2 policy_kwargs.n_critics=3",
        f"--n-envs 2 {SHORT}",
    ),
    ("sac", PENDULUM, "learning_rate=lin_1e-3", f"--connector normalize {SHORT}"),
    ("sac", GRADED, "policy_kwargs.activation_fn=nn.Tanh", "--env-arg acts=matrix"),
    ("td3", PENDULUM, "noise_type=normal noise_std=0.3 policy_delay=3", SHORT),
    (
        "td3",
        GRADED,
        "policy_kwargs.net_arch=[9,7]",
        "--env-arg acts=vector --env-arg sees=discrete",
    ),
    ("ddpg", PENDULUM, "noise_type=ornstein-uhlenbeck noise_std=0.5", f"--n-envs 2 {SHORT}"),
    # Prioritized replay.
    ("dqn", CARTPOLE, f"{EAGER} buffer_size=50", f"--replay prioritized --n-envs 2 {SHORT}"),
    ("dqn", CARTPOLE, "n_steps=3", "--replay prioritized(alpha=1) --connector normalize"),
    ("dqn", GRADED, "", "--replay prioritized --env-arg sees=dict_of_all"),
    ("sac", PENDULUM, "policy_kwargs.n_critics=3", f"--replay prioritized(beta=1) {SHORT}"),
    # Other spaces.
    ("ppo", GRADED, "", "--env-arg sees=dict_of_all --env-arg ends=truncated --n-envs 2"),
    ("ppo", GRADED, "", "--env-arg sees=dict --connector normalize --env-arg ends=truncated"),
    ("ppo", GRADED, "ent_coef=0.1", f"{SEES_MULTI} --env-arg acts=multi_discrete --n-envs 3"),
    ("ppo", GRADED, "ent_coef=0.1", f"{SEES_BITS} --env-arg acts=multi_binary --n-envs 2"),
    ("a2c", GRADED, "", "--env-arg sees=dict --env-arg acts=multi_discrete"),
    ("a2c", GRADED, "", f"{SEES_MULTI} --env-arg acts=multi_binary"),
    ("dqn", GRADED, EAGER, "--env-arg sees=dict_of_all --env-arg ends=truncated --n-envs 2"),
    ("dqn", GRADED, EAGER, "--env-arg sees=dict --connector normalize"),
    ("dqn", GRADED, f"{EAGER} buffer_size=50", SEES_MULTI),
    ("sac", GRADED, "", "--env-arg sees=dict_of_all --env-arg acts=vector"),
    ("td3", GRADED, "", f"{SEES_BITS} --env-arg acts=vector"),
    ("td3", GRADED, "policy_kwargs.net_arch=[]", "--env-arg sees=dict --env-arg acts=vector"),
    ("ppo", GRADED, "", "--env-arg sees=small_type --env-arg acts=small_type"),
    # Envs with habits of their own.
    ("ppo", "toy_envs:Unscaled", "", ""),
    ("ppo", "toy_envs:Vanishing", "", "--env-arg ends=truncated"),
    ("dqn", "toy_envs:Vanishing", EAGER, ""),
    ("dqn", "toy_envs:Vanishing", EAGER, "--connector clip_reward"),
    # Other activations.
    *(("ppo", CARTPOLE, f"{ACTIVATION}{name}", "") for name in ("ELU", "GELU")),
    ("a2c", CARTPOLE, f"{ACTIVATION}LeakyReLU", ""),
    ("sac", PENDULUM, f"{ACTIVATION}SiLU policy_kwargs.net_arch=[20,9]", SHORT),
    # Layers and batches that are large enough for the sparse product, with columns left over.
    ("td3", PENDULUM, "learning_starts=180 batch_size=32 policy_kwargs.net_arch=[144,240]", SHORT),
    ("maskable_ppo", STRICT, "ent_coef=0.1", "--n-envs 2"),
    ("maskable_ppo", STRICT, "ent_coef=0.1", "--env-arg acts=multi_discrete --env-arg sees=dict"),
    ("maskable_ppo", STRICT, "target_kl=0.001", "--env-arg acts=multi_binary --n-envs 2"),
    ("maskable_ppo", STRICT, "batch_size=None", ""),
    ("sac", PENDULUM, "use_sde=True policy_kwargs.log_std_init=-1", SHORT),
    (
        "sac",
        GRADED,
        f"{SDE} train_freq=6 use_sde_at_warmup=True policy_kwargs.clip_mean=0.1",
        "--env-arg acts=vector --n-envs 2",
    ),
    ("tqc", PENDULUM, "", SHORT),
    (
        "tqc",
        GRADED,
        f"{SDE} top_quantiles_to_drop_per_net=1 policy_kwargs=dict(n_quantiles=7,n_critics=3)",
        "--env-arg acts=vector --env-arg sees=dict",
    ),
    ("sac", REACH, HER, ""),
    ("tqc", REACH, f"{HER} buffer_size=60", "--connector normalize --n-envs 2"),
    ("td3", REACH, f"{HER} replay_buffer_kwargs.goal_selection_strategy=final", ""),
    ("qrdqn", CARTPOLE, f"{EAGER} policy_kwargs.n_quantiles=7", ""),
    (
        "qrdqn",
        GRADED,
        f"{EAGER} n_steps=2 max_grad_norm=0.5 policy_kwargs.n_quantiles=20",
        "--replay prioritized --n-envs 2",
    ),
    ("crossq", PENDULUM, f"{NARROW} policy_kwargs.renorm_warmup_steps=10", SHORT),
    ("crossq", PENDULUM, f"{NARROW} {SDE} ent_coef=0.1", f"--replay prioritized {SHORT}"),
    ("recurrent_ppo", CARTPOLE, f"{LSTM}=16 batch_size=20", f"--n-envs 3 {SHORT}"),
    ("recurrent_ppo", PENDULUM, f"{LSTM}=70 {SDE} policy_kwargs.n_lstm_layers=2", SHORT),
    ("recurrent_ppo", GRADED, f"{LSTM}=5 {ONE_LSTM}", "--env-arg sees=dict --n-envs 2"),
    (
        "recurrent_ppo",
        SHOWN,
        f"{LSTM}=9 {ONE_LSTM} policy_kwargs.shared_lstm=True {OWN}GridCnn",
        GRID_VIEW,
    ),
    ("recurrent_ppo", STRICT, f"{LSTM}=8 ent_coef=0.1", "--env-arg acts=multi_discrete"),
    # What SB3 lacks.
    ("ppo", MIXED, "ent_coef=0.1", "--n-envs 2"),
    ("a2c", MIXED, "", "--n-envs 9"),
    ("recurrent_ppo", MIXED, f"{LSTM}=8", ""),
    ("dqn", CARTPOLE, f"{EAGER} double_q=True n_steps=2", "--replay prioritized"),
    ("dqn", CARTPOLE, f"{EAGER} double_q=True policy_kwargs.dueling=True", ""),
    # Networks that are recorded.
    ("ppo", SHOWN, f"{OWN}Pooled {APART}", f"{GRID_VIEW} --n-envs 2"),
    ("ppo", SHOWN, f"{OWN}Transformer {SDE}", "--env-arg sees=entities --env-arg acts=box"),
    (
        "ppo",
        SHOWN,
        "policy_kwargs.features_extractor_kwargs=dict(cnn_output_dim=9)",
        "--env-arg sees=dict",
    ),
    ("ppo", SHOWN, f"{ACTIVATION}Mish", GRID_VIEW),
    ("ppo", CARTPOLE, "", "--policy network_cases.SharedLayersPolicy"),
    ("a2c", SHOWN, f"{OWN}Dropped", "--n-envs 2"),
    ("a2c", SHOWN, f"{OWN}Frozen policy_kwargs.net_arch=[]", ""),
    ("maskable_ppo", STRICT, f"{ACTIVATION}Sigmoid", ""),
    ("dqn", SHOWN, f"{EAGER} {OWN}Dropped double_q=True tau=0.5", ""),
    ("dqn", SHOWN, f"{EAGER} {OWN}Residual", "--env-arg sees=tokens"),
    (
        "dqn",
        SHOWN,
        "policy_kwargs.features_extractor_kwargs=dict(features_dim=9)",
        "--env-arg sees=picture",
    ),
    ("sac", SHOWN, f"{OWN}Dropped", "--env-arg acts=box"),
    ("tqc", SHOWN, f"{OWN}SeriesCnn {SHARED}", "--env-arg acts=box --env-arg sees=series"),
    ("td3", SHOWN, f"{OWN}Dropped {SHARED} tau=0.1", "--env-arg acts=box"),
    ("td3", SHOWN, f"{OWN}Recurrent", "--env-arg acts=box --env-arg sees=entities"),
]
# The first case of each algorithm.
ONE_EACH = list({case[0]: case for case in reversed(GRID)}.values())


def assert_close(first, second):
    torch.testing.assert_close(first, second, atol=1e-4, rtol=1e-4)


def optimizer_state(run):
    from stable_baselines3.common.save_util import load_from_zip_file

    file = folder_of(run) / "model.zip"
    saved = load_from_zip_file(file, load_data=False)[1]
    optimizers = [saved[name] for name in sorted(saved) if name.endswith("optimizer")]
    return {key: [each[key] for each in optimizers] for key in ("state", "param_groups")}


def assert_same_episodes(first, second):
    assert first
    for ours, theirs in zip(first, second, strict=True):
        assert ours == theirs | {"reward": pytest.approx(theirs["reward"], rel=1e-4, abs=1e-4)}


def is_timing(key):
    return any(word in key for word in ("timer", "time_", "_sec_", "throughput")) or key.endswith(
        "/sample"
    )


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
@pytest.mark.parametrize(
    ("algo", "env", "settings", "flags"),
    [pytest.param(*case, marks=() if case in ONE_EACH else pytest.mark.slow) for case in GRID],
)
def test_the_engines_train_alike(cli, algo, env, settings, flags):
    flags = [*each("--set", settings.split()), *flags.split()]
    # These make a gradient step at every step of the envs, and so a hundred by then.
    is_dense = algo in ("sac", "td3", "ddpg", "tqc", "crossq") and "learning_starts" not in settings
    fast, stock = (
        cli.train(*flags, "--engine", engine, algo=algo, env=env, steps=120 if is_dense else 200)
        for engine in ("fast", "stock")
    )
    assert (fast["engine"], fast["evaluation"]["engine"]) == ("fast", "fast")
    assert (stock["engine"], stock["evaluation"]["engine"]) == ("stock", "stock")
    assert_same_episodes(cli.episodes(fast), cli.episodes(stock))
    assert_close(weights(fast), weights(stock))
    ours, theirs = optimizer_state(fast), optimizer_state(stock)
    assert all(theirs["state"])
    assert_close(ours["state"], theirs["state"])
    assert ours["param_groups"] == theirs["param_groups"]

    ours, theirs = cli.series(fast), cli.series(stock)
    assert ours.keys() == theirs.keys()
    for key in (key for key in theirs if not is_timing(key)):
        found, expected = np.array(ours[key], float), np.array(theirs[key], float)
        np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-4, err_msg=key)


def test_integers_beyond_float32_reach_the_replay_buffer_whole(cli):
    fast, stock = (
        cli.train("--engine", engine, algo="dqn", env="toy_envs:Huge")
        for engine in ("fast", "stock")
    )
    assert_close(weights(fast), weights(stock))


@pytest.mark.parametrize("masks", ["None", "True", "[1]", "[1,0]", "[None,None,None]"])
def test_masks_of_the_wrong_kind_or_length_are_refused_at_the_first_step(cli, masks):
    flags = ["--env-arg", f"masks={masks}", "--engine", "fast"]
    run = cli.train(*flags, algo="maskable_ppo", env="toy_envs:BadMasks", episodes=0, status=1)
    assert "action_masks() has to give 3 flags" in run["error"]


def test_the_engines_follow_clip_schedules_alike(cli):
    settings = ["learning_rate=lin_3e-3", "clip_range=lin_0.05", "clip_range_vf=lin_0.02"]
    fast, stock = (
        cli.train(*each("--set", settings), "--engine", engine, env=CARTPOLE, steps=200)
        for engine in ("fast", "stock")
    )
    assert_close(weights(fast), weights(stock))
    ours, theirs = cli.series(fast), cli.series(stock)
    # The last update has a range of 0, where rounding alone decides what counts as clipped.
    for key in (key for key in theirs if key.startswith("train/")):
        assert_close(np.array(ours[key][:-1]), np.array(theirs[key][:-1]))
    assert ours["train/clip_range"] == theirs["train/clip_range"]


@pytest.mark.slow
def test_default_ppo_meets_the_episodes_of_stock_for_two_whole_rollouts(cli):
    flags = f"train sb3 {CARTPOLE} --preset none --seed 3 --steps 4096 --eval-episodes 0".split()
    fast, stock = cli.json(*flags), cli.json(*flags, "--engine", "stock")
    assert fast["engine"] == "fast"
    assert cli.episodes(fast) == cli.episodes(stock)
    assert_close(weights(fast), weights(stock))


@pytest.mark.parametrize("sampling", [[], ["--stochastic"]])
@pytest.mark.parametrize(
    ("algo", "env", "settings"),
    [
        ("ppo", CARTPOLE, ""),
        ("a2c", LAKE, ""),
        ("ppo", PENDULUM, "policy_kwargs.log_std_init=1"),
        ("ppo", PENDULUM, f"{SDE} policy_kwargs=dict(squash_output=True,log_std_init=-1)"),
        ("dqn", CARTPOLE, "exploration_final_eps=0.4"),
        ("sac", PENDULUM, ""),
        ("tqc", PENDULUM, "use_sde=True policy_kwargs=dict(clip_mean=0.05,log_std_init=-1)"),
        ("ppo", f"{GRADED} acts=multi_discrete sees=dict_of_all", ""),
        ("a2c", f"{GRADED} acts=multi_binary sees=multi_discrete", ""),
        ("ppo", f"{GRADED} acts=matrix", f"{ACTIVATION}GELU"),
        ("maskable_ppo", STRICT, ""),
        ("maskable_ppo", f"{STRICT} acts=multi_binary", ""),
        ("recurrent_ppo", STRICT, f"{LSTM}=8"),
        ("qrdqn", f"{SHOWN} sees=grid", f"{OWN}Pooled exploration_final_eps=0.4"),
        ("ppo", MIXED, ""),
    ],
)
def test_the_engines_evaluate_alike(cli, algo, env, settings, sampling):
    env, *arguments = [*env.split(), "max_episode_steps=30"]
    flags = [*each("--set", settings.split()), *each("--env-arg", arguments)]
    run = cli.train(*flags, algo=algo, env=env, episodes=0)
    fast, stock = (
        cli.json("eval", "--from", run["id"], "--episodes", 9, "--engine", engine, *sampling)
        for engine in ("fast", "stock")
    )
    assert (fast["engine"], stock["engine"]) == ("fast", "stock")
    assert_same_episodes(cli.episodes(fast), cli.episodes(stock))


@pytest.mark.parametrize("algo", ["ppo", "a2c", "dqn", "sac", "td3", "tqc", "recurrent_ppo"])
@pytest.mark.parametrize("first", ["fast", "stock"])
@pytest.mark.slow
def test_either_engine_resumes_and_continues_the_run_of_the_other(cli, algo, first):
    failing = ["--wrapper", "resume_envs.Tripwire([150], 'raise')", "--engine", first]
    failing += ["--env-arg", "acts=vector"] * (algo != "dqn")
    stopped = cli.train(*failing, algo=algo, env=GRADED, steps=224, episodes=0, status=1)
    more = ["train", "sb3", "--from", stopped["id"], "--steps", 64, "--seed", 1]
    for command in (["resume", stopped["id"]], more):
        fast, stock = (cli.json(*command, "--engine", engine) for engine in ("fast", "stock"))
        assert (fast["engine"], stock["engine"]) == ("fast", "stock")
        assert not any("afresh" in note for note in fast["notes"] + stock["notes"])
        assert not same_weights(weights(fast), weights(stopped, "latest"))
        assert_close(weights(fast), weights(stock))
        assert_close(optimizer_state(fast)["state"], optimizer_state(stock)["state"])


@pytest.mark.process
def test_plain_sb3_loads_the_checkpoint_and_trains_on(cli):
    runs = {
        each.__name__: cli.train(algo=each.__name__.lower(), env=CARTPOLE)
        for each in (PPO, A2C, DQN)
    }
    assert {run["engine"] for run in runs.values()} == {"fast"}
    files = {name: str(folder_of(run) / "model.zip") for name, run in runs.items()}
    script = f"""
import sys, gymnasium, stable_baselines3
sys.modules["agentctl"] = None
for name, file in {files!r}.items():
    model = getattr(stable_baselines3, name).load(file, gymnasium.make("CartPole-v1"))
    steps = lambda: min(int(each["step"]) for each in model.policy.optimizer.state.values())
    before = steps()
    model.learn(64, reset_num_timesteps=False)
    assert steps() > before > 0
"""
    result = run_python("-c", script)
    assert result.returncode == 0, result.stderr


@pytest.mark.process
def test_a_fast_run_never_loads_torchs_compiler():
    script = f"""
import sys
from agentctl.cli.main import main
assert main({quick(CARTPOLE)!r}) == main(["train", "sb3", "--from", "last"]) == 0
assert "torch._dynamo" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
