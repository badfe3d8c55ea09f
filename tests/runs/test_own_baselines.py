"""A function or a class of the user's as a baseline."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import own_rules
import pytest

from agentctl import api

MARKET = "own_rules:Market"
ENV = """
import gymnasium as gym

PAY = 1.0

def pay(action):
    return PAY * action

class Shop(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(pay(action)), True, False, {}
"""


def command(rule, *flags, env=MARKET):
    name = rule if "." in rule.partition("(")[0] or rule == "random" else f"own_rules.{rule}"
    return ["eval", "--baseline", name, "--env", env, "--episodes", 3, *flags]


def prices(episode):
    return np.random.default_rng(1_000_000 + episode).normal(size=4)


@pytest.fixture
def shop():
    Path("shop.py").write_text(ENV)
    return Path("shop.py")


@pytest.mark.parametrize(
    "rule", ["by_observation", "by_observation(size=7)", "by_info", "by_env", "looks_ahead"]
)
def test_a_function_gets_what_it_asks_for_and_is_clipped_as_a_model_is(cli, rule):
    run = cli.json(*command(rule, "--wrapper", "RecordEpisodeStatistics"))
    assert cli.rewards(run) == pytest.approx([abs(prices(i)).sum() for i in range(3)])
    assert (run["algo"], run["notes"]) == (f"own_rules.{rule}", [])


def test_a_class_keeps_state_through_one_episode(cli):
    run = cli.json(*command("FirstOnly(size=0.5)"))
    assert cli.rewards(run) == pytest.approx([abs(prices(i)[0]) / 2 for i in range(3)])
    run = cli.json(*command("Counts"))
    assert cli.rewards(run) == pytest.approx([prices(i)[0] for i in range(3)])


def test_its_dice_follow_the_seed_and_leave_those_of_the_env_alone(cli):
    def rewards(rule, *flags):
        return cli.rewards(cli.json(*command(rule, "--env-arg", "dice=global", *flags)))

    assert rewards("throws_dice") == rewards("by_observation")
    assert rewards("noisy")[1:] == rewards("noisy", "--seed", 1_000_001)[:2]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("steps", "cannot call env.step()"),
        ("sets", "cannot set env.price"),
        ("steps_beneath", "has changed the env"),
        ("cheats", "and not a reward of 20 in 4 steps"),
        ("returns(value=None)", "returned None, which is no action of Box"),
        ("returns(value=[1, 1])", "returned [1, 1], which is no action"),
    ],
)
def test_one_that_spoils_its_score_fails_and_leaves_no_dataset(cli, rule, cause):
    run = cli.json(*command(rule, "--dataset", "demos"), status=1)
    assert cause in run["error"]
    assert (run["reward"], cli.json("leaderboard"), Path("demos").exists()) == (None, [], False)


def test_an_env_that_does_not_repeat_itself_cannot_be_checked(cli):
    (note,) = cli.json(*command("by_env", "--env-arg", "dice=none"))["notes"]
    assert "nothing shows whether own_rules.by_env changed it" in note
    assert cli.json(*command("by_env", "--env-arg", "remembers=true"))["notes"] == []


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("by_inf", "Did you mean by_info?"),
        ("CALLS", "no function or class"),
        ("Market", "needs a method act"),
        ("needs", "'threshold'"),
        ("by_observation(sise=2)", "Did you mean size?"),
        ("by_observation(2)", "by name"),
        ("only_env", "has to take the observation"),
        ("own_rules.py", "as in own_rules.function"),
    ],
)
def test_what_cannot_be_called_is_refused(cli, rule, cause):
    assert cause in cli.refusal(*command(rule))


def test_a_discrete_action_has_to_be_one_of_the_choices(cli):
    for value in (0.5, 2):
        run = cli.json(*command(f"returns(value={value})", env="CartPole-v1"), status=1)
        assert "no action of Discrete(2)" in run["error"]


def test_each_copy_of_a_batch_has_an_instance_and_a_mask(cli):
    def actions(rule, env):
        cli.json(*command(rule, "--trace", "trace.jsonl", env=env))
        steps = map(json.loads, Path("trace.jsonl").read_text().splitlines())
        return [(step["step"], step["action"]) for step in steps]

    from batch_envs import legal

    assert all(action == (step == 0) for step, action in actions("Counts", "batch_envs:Walkers"))
    for env in ("batch_envs:MaskedWalkers", "batch_envs:MaskedWalker"):
        assert all(action == np.argmax(legal(step)) for step, action in actions("first_legal", env))
    shared = cli.json(*command("counts_for_ever", env="batch_envs:Walkers"), status=1)
    assert "Keep that state in a class" in shared["error"]


def test_it_plays_the_agents_that_no_opponent_does(cli):
    game = "game_envs:Nim"
    run = cli.json(*command("last_legal", "--opponent", "random", env=game))
    chance = cli.json(*command("random", "--opponent", "random", env=game))
    assert (run["protocol_id"], run["notes"]) == (chance["protocol_id"], [])
    assert len({episode["seat"] for episode in cli.episodes(run)}) == 2


@pytest.mark.process
def test_runners_play_the_same_episodes_also_if_it_remembers(cli):
    for rule in ("by_env", "counts_for_ever"):
        alone, shared = (cli.json(*command(rule, "--env-runners", count)) for count in (0, 2))
        assert cli.rewards(alone) == cli.rewards(shared)


def test_it_is_stored_code_that_a_rerun_repeats_and_an_import_has_to_trust(cli, shop):
    rules = Path("shop_rules.py")
    rules.write_text("import shop\ndef act(observation):\n    return 1\n")
    model = cli.train(env="shop:Shop", episodes=3)
    first = cli.json(*command("shop_rules.act", env="shop:Shop"))
    rules.write_text("import shop\ndef act(observation):\n    return False\n")
    second = cli.json(*command("shop_rules.act", env="shop:Shop"))
    assert first["protocol_id"] == second["protocol_id"] == model["evaluation"]["protocol_id"]
    assert (first["reward"], second["reward"]) == (1, 0)
    assert first["code"].keys() == {"shop.py", "shop_rules.py"}
    assert len(cli.json("leaderboard")) == 3
    labels = [row["label"] for row in cli.json("compare", first["id"], second["id"])["rows"]]
    assert labels == ["shop_rules.act, code 1", "shop_rules.act, code 2"]
    assert cli.json("rerun", first["id"])["rerun"]["same_rewards"]

    plain = cli.json(*command("shop_rules.act", env="CartPole-v1"))
    cli.json("export", plain["id"], "-o", "rule.zip")
    cli.json("import", "rule.zip", "--store", "other")
    again = ["rerun", plain["id"], "--store", "other"]
    assert "shop_rules.act" in cli.refusal(*again)
    assert cli.json(*again, "--trust")["rerun"]["same_rewards"]


def test_adding_it_to_the_envs_module_keeps_the_protocol(cli, shop):
    protocol = cli.train(env="shop:Shop", episodes=3)["evaluation"]["protocol_id"]

    def scored(source):
        shop.write_text(source)
        return cli.json(*command("shop.act", env="shop:Shop"))

    rule = "import math\nLOW = {}\ndef act(observation):\n    return math.ceil(pay(LOW))\n"
    runs = [scored(ENV + rule.format(low)) for low in (0.5, 0)]
    assert [(run["protocol_id"], run["reward"]) for run in runs] == [(protocol, 1), (protocol, 0)]
    assert cli.json("rerun", runs[0]["id"])["protocol_id"] == protocol
    for source in (
        ENV.replace("PAY * action", "action * PAY") + rule,
        ENV + rule + "PAY = 2\n",
        ENV + rule + "print(act)\n",
    ):
        assert scored(source.replace("LOW = {}", "LOW = 0"))["protocol_id"] != protocol


def test_code_that_looks_names_up_may_use_any_definition():
    from agentctl.agents.user_code.unused import used_code

    for lookup in ("globals()['a' + name]", "getattr(other, 'a' + name)"):
        assert used_code({"a.py": f"def make(name): return {lookup}".encode()}, ["a:make"]) is None


def test_the_best_model_is_found_beneath_any_number_of_baselines(cli):
    model = cli.train(env=MARKET, episodes=3)
    for size in (1, 2, 3):
        cli.json(*command(f"by_observation(size={size})"))
    assert cli.json("eval", "--from", f"best:{MARKET}")["model_input_run"] == model["id"]


def test_a_clone_learns_from_its_dataset(cli):
    run = cli.json(*command("by_env", "--dataset", "demos"))
    clone = cli.json(
        "train", "offline", "demos", "--algo", "bc", "--steps", 2, "--eval-episodes", 1
    )
    assert clone["inputs"][0]["source_run"] == run["id"]


def test_a_secret_among_its_arguments_is_not_shown(cli):
    run = cli.json(*command("returns(value=1, api_key='hunter2hunter2')"))
    assert "hunter2" not in json.dumps(run)


def test_the_api_takes_the_function_or_class_itself():
    score = partial(api.evaluate, env=MARKET, episodes=1)
    half = score(baseline=partial(own_rules.by_observation, size=0.5))
    assert half.algo == "own_rules.by_observation(size=0.5)"
    assert half.reward == pytest.approx(abs(prices(0)).sum() / 2)
    assert score(baseline=own_rules.Counts).reward == pytest.approx(prices(0)[0])
    for nameless in (lambda observation: 0, own_rules.Counts()):
        with pytest.raises(api.InputError, match="top level of a module"):
            score(baseline=nameless)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("def rule(observation): return int(Path('w.txt').read_text())", "file w.txt"),
        ("def rule(observation, at='w.txt'): return int(Path(at).read_text())", "file w.txt"),
        ("W = int(Path('w.txt').read_text())\ndef rule(observation): return W", "file w.txt"),
        ("def rule(observation): return int(os.environ['GAIN'])", "variable GAIN"),
    ],
    ids=["step", "default", "import", "variable"],
)
def test_other_data_makes_another_baseline(cli, shop, monkeypatch, source, name):
    Path("shop_rules.py").write_text(f"import os\nfrom pathlib import Path\n{source}")
    groups = []
    for gain, seeds in (("0", "seed=1,2"), ("1", "seed=1,2,3")):
        Path("w.txt").write_text(gain)
        monkeypatch.setenv("GAIN", gain)
        groups += [cli.json(*command("shop_rules.rule", "--grid", seeds, env="shop:Shop"))["id"]]
    cells = cli.json("compare", *reversed(groups))["grid"]
    assert [cell["mean"] for cell in cells] == [1, 1, 1, 0, 0]
    first = cli.json("runs", "list", "--outer", groups[0])[0]["id"]
    assert name in cli.refusal("rerun", first) and name in cli.refusal("rerun", groups[0])
    assert cli.json("rerun", first, "--code", "current")["reward"] == 1
