"""Writing datasets, and what is made of those that are not as they should be."""

import shutil
import sys
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from datasets_by_hand import WithMission, edit_metadata, episode, offline, write_dataset
from helpers import TOY, same_weights, weights

from agentctl import api
from agentctl.agents.envs import registry


def record(cli, folder="demos", env=TOY, *flags, episodes=4, status=0):
    arguments = "--baseline", "random", "--env", env, "--episodes", episodes, "--dataset", folder
    return cli.json("eval", *arguments, *flags, status=status)


def load(folder="demos"):
    return minari.MinariDataset(Path(folder, "data"))


def test_minari_loads_it_and_its_env_replays_it(cli, monkeypatch):
    expert = cli.train("--connector", "normalize", "--connector", "scale_reward", env="CartPole-v1")
    flags = ["--episodes", "5", "--n-envs", "2", "--stochastic", "--dataset", "sets/pole/demos-v3"]
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("sets").absolute()))
    run = cli.json("eval", "--from", expert["id"], *flags)
    dataset = minari.load_dataset("pole/demos-v3")
    assert dataset.id == "pole/demos-v3"
    assert dataset.storage.metadata["agentctl"]["run"] == run["id"]
    assert [each.rewards.sum() for each in dataset] == cli.rewards(run)
    env = dataset.recover_environment()
    for index, each in enumerate(dataset):
        seen = [env.reset(seed=4_000_000 + index)[0], *(env.step(a)[0] for a in each.actions)]
        np.testing.assert_array_equal(each.observations, seen)
        assert each.terminations.nonzero()[0].tolist() == [len(each) - 1]
    assert cli.json(*offline("pole/demos-v3"))["env"] == "CartPole-v1"


@pytest.mark.parametrize("sees", ["image", "dict_with_image", "tuple", "nested", "discrete"])
def test_observations_are_kept_without_loss(cli, sees):
    from toy_envs import Toy

    from agentctl.agents.connectors.base import row

    record(cli, "demos", TOY, "--env-arg", f"sees={sees}", episodes=1)
    env = Toy(sees)
    seen = [env.reset(seed=4_000_000)[0], env.step(0)[0]]
    np.testing.assert_equal([row(load()[0].observations, step) for step in (0, 1)], seen)


def test_a_colour_image_is_no_jpeg(cli):
    wrappers = ["--wrapper", "ResizeObservation(shape=(40,40))", "--env-arg", "sees=small_image"]
    record(cli, "demos", TOY, *wrappers, episodes=1)
    with h5py.File("demos/data/main_data.hdf5") as file:
        assert file["episode_0/observations"].shape == (11, 40, 40, 3)


def test_rewards_are_the_envs_own_and_a_capped_episode_is_truncated(cli):
    flags = "--env-arg pay=7 --wrapper ClipReward(min_reward=0,max_reward=1) --max-steps 3"
    record(cli, "demos", TOY, *flags.split(), episodes=1)
    (only,) = load()
    assert only.rewards.tolist() == [7, 7, 7]
    assert (only.truncations.tolist(), only.terminations.any()) == ([False, False, True], False)


def test_a_lost_life_does_not_end_an_episode(cli):
    run = record(cli, "demos", TOY, "--wrapper", "toy_envs.Arcade", episodes=2)
    assert [(len(e), e.rewards.sum(), e.terminations.sum()) for e in load()] == [
        (each["length"], each["reward"], 1) for each in cli.episodes(run)
    ]


def test_a_failed_evaluation_leaves_no_dataset(cli):
    record(cli, "demos", TOY, "--env-arg", "fail_at=15", "--n-envs", 1, status=1)
    assert [path.name for path in Path().iterdir()] == [".agentctl"]


@pytest.mark.parametrize(
    ("folder", "env", "message"),
    [
        ("taken", TOY, "exists already"),
        ("taken/file/inside", TOY, "no folder that you can write to"),
        ("new", "classic/tictactoe-v3", "one agent's episodes"),
    ],
)
def test_what_cannot_be_recorded_is_refused(cli, folder, env, message):
    Path("taken").mkdir()
    Path("taken/file").touch()
    assert message in cli.refusal("eval", "--baseline", "random", "--env", env, "--dataset", folder)


def cut_short(name):
    file = Path(write_dataset(name), "data", "main_data.hdf5")
    file.write_bytes(file.read_bytes()[:3000])


BROKEN = {
    "There is no dataset bad": lambda name: None,
    "it has no data/metadata.json": lambda name: Path(name).mkdir(),
    "is empty": lambda name: write_dataset(name, []),
    "damaged or half-written at episode 0": cut_short,
    "damaged or half-written at episode 6": lambda name: edit_metadata(
        write_dataset(name), lambda metadata: metadata.update(total_episodes=7)
    ),
    "it lists 30 steps, and has 24": lambda name: edit_metadata(
        write_dataset(name), lambda metadata: metadata.update(total_steps=30)
    ),
    "does not list its spaces": lambda name: edit_metadata(
        write_dataset(name), lambda metadata: metadata.pop("action_space")
    ),
    "NaN or infinity in the rewards of episode 1": lambda name: write_dataset(
        name, [episode([1]), episode([np.nan])]
    ),
    "NaN or infinity in the observations of episode 0": lambda name: write_dataset(
        name, [episode([1], observations=np.full((2, 3), np.inf))]
    ),
    "a value outside Discrete(3) in the actions": lambda name: write_dataset(
        name, [episode([1], actions=np.array([3]))]
    ),
    "its space has whole numbers": lambda name: write_dataset(
        name, [episode([1], actions=np.array([0.5]))]
    ),
    "expected values of the shape (3, 3), and found (2, 3)": lambda name: write_dataset(
        name, [episode([1, 1], observations=np.zeros((2, 3)))]
    ),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_dataset_is_refused_by_its_fault(cli, message):
    BROKEN[message]("bad")
    assert message in cli.refusal(*offline("bad"))


def test_spaces_have_to_agree(cli):
    write_dataset("a")
    write_dataset("b", acts=gym.spaces.Discrete(4))
    assert "has Discrete(" in cli.refusal(*offline("a", "b"))
    message = cli.refusal(*offline("a"), "--env", "CartPole-v1")
    assert "a has Box[3] observations, and CartPole-v1 has Box[4]" in message
    assert "hold the same data" in cli.refusal(*offline("a", "a/data"))


def test_one_beyond_the_size_limit_is_refused(cli, monkeypatch):
    monkeypatch.setattr("agentctl.agents.engines.fast.buffers.table.memory_bytes", lambda: 1000)
    assert "half of this machine's memory" in cli.refusal(*offline(write_dataset("a")))


def test_the_content_makes_the_setting_and_not_its_place(cli):
    recorded = record(cli)
    first = cli.json(*offline("demos"))
    assert [(used["role"], used["source_run"]) for used in first["inputs"]] == [
        ("dataset", recorded["id"])
    ]
    shutil.copytree("demos", "else where/copy")
    assert cli.json(*offline("else where/copy"))["setting_id"] == first["setting_id"]

    with h5py.File("demos/data/main_data.hdf5", "a") as file:
        file["episode_0/rewards"][0] = 5
    edited = cli.json(*offline("demos"), "--trust")
    assert edited["setting_id"] != first["setting_id"]
    assert edited["inputs"][0]["source_run"] is None
    assert "demos has changed since that run" in cli.refusal("rerun", first["id"])
    shutil.rmtree("demos")
    assert "Put a copy there" in cli.refusal("rerun", first["id"])
    Path("else where/copy").rename("demos")
    assert cli.json("rerun", first["id"])["rerun"]["same_weights"]


def test_mixed_datasets_give_one_run_in_any_order(cli):
    sources = [record(cli, name, TOY, "--seed", seed)["id"] for seed, name in enumerate("ab")]
    first, second = cli.json(*offline("a", "b")), cli.json(*offline("b", "a"))
    assert same_weights(weights(first), weights(second))
    assert {used["source_run"] for used in first["inputs"]} == set(sources)
    assert first["metrics"]["logged_step_count"] == 80
    for source in sources:
        assert first["id"][:8] in cli.text("runs", "tree", source)
    assert cli.text("runs", "tree").count(f"{first['id'][:8]} learn") == 1


def test_an_env_that_a_strangers_dataset_names_needs_trust(cli):
    Path("planted.py").write_text("from toy_envs import Toy as Env\nopen('ran', 'w').close()")
    write_dataset("theirs", env_spec=gym.envs.registration.EnvSpec("Env-v0", "planted:Env"))
    assert "planted:Env" in cli.refusal(*offline("theirs"))
    assert cli.json(*offline("theirs"), "--env", "none")["evaluation"] is None
    assert cli.json(*offline("theirs"), "--env", TOY)["env"] == TOY
    assert not Path("ran").exists()
    assert cli.json(*offline("theirs"), "--trust")["env"] == "planted:Env"
    assert Path("ran").exists()


def test_a_dataset_cannot_borrow_the_trust_of_an_own_run(cli):
    record(cli)
    assert cli.json(*offline("demos"))["env"] == TOY
    assert TOY in cli.refusal(*offline("demos"), "--store", "other")
    edit_metadata("demos", lambda metadata: metadata["agentctl"]["env"].update(id="os:getcwd"))
    assert "os:getcwd" in cli.refusal(*offline("demos"))


def test_minaris_record_of_an_env_is_followed(cli):
    env = gym.wrappers.ClipReward(gym.make("Pendulum-v1", g=3.0, max_episode_steps=7), -1, 0)
    write_dataset("a", None, env.observation_space, env.action_space, env.spec)
    assert cli.json(*offline("a"))["spec"]["environment"] == {
        "id": "Pendulum-v1",
        "args": {"g": 3.0, "max_episode_steps": 7},
        "wrappers": ["gymnasium.wrappers.transform_reward.ClipReward(max_reward=0, min_reward=-1)"],
    }


@pytest.mark.slow
def test_an_atari_dataset_names_its_env_by_its_id(cli, monkeypatch):
    import ale_py  # noqa: F401

    env = gym.make("ALE/Pong-v5", obs_type="ram")
    write_dataset("a", None, env.observation_space, env.action_space, env.spec)
    # As in a new process, which has not registered the Atari envs yet.
    spec = gym.registry.pop("ALE/Pong-v5")
    monkeypatch.setattr(registry, "_register_atari", lambda: gym.registry.update({spec.id: spec}))
    try:
        found = cli.json(*offline("a"), "--dry-run")["spec"]["environment"]
    finally:
        gym.registry[spec.id] = spec
    assert (found["id"], found["args"]) == ("ALE/Pong-v5", {"obs_type": "ram"})


def test_a_dataset_in_arrow_says_what_to_install(cli, monkeypatch):
    edit_metadata(write_dataset("a"), lambda metadata: metadata.update(data_format="arrow"))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.delitem(sys.modules, "minari.dataset._storages.arrow_storage", raising=False)
    assert 'pip install "minari[arrow]"' in cli.refusal(*offline("a"))


def test_a_text_among_the_observations_is_dropped_with_a_note(cli):
    observations = {"seen": np.zeros((3, 3), np.float32), "mission": ["go"] * 3}
    episodes = [episode([1, 1], observations=observations) for _ in range(2)]
    write_dataset("a", episodes, WithMission.observation_space)
    assert "'mission'" in cli.json(*offline("a"))["notes"][0]
    run = cli.json(*offline("a"), "--env", "datasets_by_hand:WithMission")
    assert "filter_keys=['seen']" in run["spec"]["environment"]["wrappers"][0]
    assert run["evaluation"]["reward"] == 1


def test_a_dataset_in_minaris_folder_gets_a_valid_id(cli, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "sets")
    for name in ("demos", "toy/try 1.5"):
        record(cli, f"sets/{name}")
    assert list(minari.list_local_datasets()) == ["demos-v0", "toy/try_1_5-v0"]
    assert cli.json(*offline("demos"))["env"] == cli.json(*offline("sets/demos"))["env"] == TOY
    flags = "eval", "--baseline", "random", "--env", TOY, "--dataset"
    assert "demos-v0 exists already" in cli.refusal(*flags, "sets/demos")
    for name in ("sets/a/demos", "sets/data/demos"):
        assert "Minari could not list" in cli.refusal(*flags, name)


def test_a_clone_is_not_scored_on_the_episodes_of_its_data(cli):
    record(cli, "d", "fault_envs:Quiz", "--seed", 1_000_000)
    clone = cli.json(*offline("d"))
    scored = cli.json("eval", "--from", clone["id"])
    for run in (cli.json("runs", "show", clone["evaluation"]["id"]), scored):
        assert run["spec"]["protocol"]["seed"] == 11_000_000


def test_a_clone_sees_whole_numbers_as_floats_and_gives_the_env_whole_ones(cli):
    for env in ("Counts", "Orders"):
        record(cli, env, f"fault_envs:{env}")
        clone = cli.json(*offline(env), "--connector", "normalize")
        assert clone["spec"]["agent"]["converts_dtypes"]
    assert all(reward % 5 == 0 for reward in cli.rewards(clone["evaluation"]))


def test_a_clone_says_that_it_ignores_masks(cli):
    record(cli, "d", "fault_envs:Masked")
    assert "ignores the env's action masks" in cli.json(*offline("d"))["notes"][0]


def test_the_api_records_and_learns():
    recorded = api.evaluate(baseline="random", env=TOY, episodes=3, dataset=Path("demos"))
    clone = api.train(datasets=[Path("demos")], algo="marwil", steps=10, eval_episodes=1)
    assert (clone.algo, clone.evaluation.algo) == ("marwil", "marwil")
    assert clone.inputs[0].source_run == recorded.id
    assert api.load_policy(clone).act(np.zeros(3)) in range(3)


def test_without_the_extra_it_says_what_to_install(cli, monkeypatch):
    monkeypatch.setattr("agentctl.agents.datasets.reader.find_spec", lambda name: None)
    assert "[offline]" in cli.refusal(*offline(write_dataset("a")))
