"""Writes the projects that all later versions must open: each a store, a bundle and a config.

python tests/support/released.py

It writes each entry of `ARCHIVES` that is missing. One that exists is never written again.

Of 0.1.0, `project.tar.gz` has the plain kinds of run. `features.tar.xz` has runs that name code or
data, and experiments that were cut short. `own-work.tar.xz` has stored code, the env's measures and
a resume state, which came with database 2 and bundles 2. The project of 0.2.0 has several agents,
opponents, datasets, priorities and env runners, which came with database 3 and bundles 3. That
of 0.3.0 has secrets, an env's inputs, batches and features that combine, with version 4 of both.
Its `own-models.tar.xz` has other networks and classes, test envs, a grid, a script and a check.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path
from unittest import mock

from helpers import DATA, ROOT

from agentctl import api
from agentctl.agents.errors import Stopped
from agentctl.cli.main import main

RELEASED = DATA / "released"
CONFIG = """\
[store]
path = "store"

[train]
preset = "none"
steps = 64
seed = 0
set = { "policy_kwargs.net_arch" = [4] }

[eval]
episodes = 2

[env."CartPole-v1".ppo]
connectors = ["normalize", "scale_reward"]
eval_every = 32
set = { n_steps = 32, batch_size = 32, learning_rate = "lin_3e-4" }

[env."CartPole-v1".dqn]
steps = 128
set = { learning_starts = 16, buffer_size = 200 }

[sweep.rates]
env = "CartPole-v1"
seeds = 1
jobs = 1
eval_every = 0
grid = { gamma = [0.9, 0.99] }
"""
FEATURES_CONFIG = """\
[store]
path = "store"

[train]
steps = 64
seed = 0
eval_every = 0
eval_episodes = 2
"""
OWN_CODE = '''\
"""A user's own env and connector."""

import time

import gymnasium as gym
import numpy as np

from agentctl import api


class Paid(gym.Env):
    """Pays `pay` for each of 8 steps, slowly enough for a trial to be pruned in time."""

    observation_space = gym.spaces.Box(0, 8, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        time.sleep(0.0005)
        self.steps += 1
        return np.full(1, self.steps, np.float32), self.pay, self.steps == 8, False, {}


class Shift(api.ObservationConnector):
    """Moves observations by the number of steps that it was trained on, and logs that."""

    seen = 0

    def __init__(self, rate: float = 1.0):
        self.rate = rate

    def transform(self, observations):
        return observations + self.rate * self.seen

    def step(self, step):
        self.seen += len(step.dones) * self.context.training
        log = self.context.metrics.log_value
        for name in ("mean", "min", "max", "sum", "lifetime_sum", "ema", "percentiles"):
            log(("shift", name), self.seen, reduce=name)
        log("shift/window", self.seen, window=100)
        return super().step(step)

    def state(self):
        return {"seen": np.array(self.seen)}

    def load_state(self, state):
        self.seen = int(state["seen"])
'''
OWN_WORK = """\
import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback


class Walk(gym.Env):
    observation_space = gym.spaces.Box(-20, 20, (1,))
    action_space = gym.spaces.Discrete(2)
    level = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = int(self.np_random.integers(3)), 0
        return np.float32([self.place]), {}

    def step(self, action):
        self.place, self.steps = self.place + 2 * int(action) - 1, self.steps + 1
        info = {"is_success": self.place > 0, "place": self.place}
        with open("pay.txt") as pay:
            return np.float32([self.place]), float(pay.read()), self.steps == 7, False, info


class Levels(BaseCallback):
    def _on_step(self):
        self.training_env.set_attr("level", self.n_calls // 10)
        self.logger.record("calls", self.n_calls)
        return True


def rate(progress_remaining):
    return 1e-3 * progress_remaining
"""
TINY = "--preset none --set policy_kwargs.net_arch=[4]"
TINY_PPO = f"{TINY} --set n_steps=32 --set batch_size=32 --set n_epochs=1"
# The finished trainings of `features.tar.xz` whose commands can be given again.
TRAININGS = {
    "table": "train sb3 agentctl/TableSummary-v0 --env-arg table=penguins.csv --env-arg steps=4"
    " --env-arg columns=[bill_length_mm,body_mass_g] --n-envs 1 --set n_steps=32"
    " --set batch_size=32 --set policy_kwargs.width=4",
    "connector": f"train sb3 CartPole-v1 {TINY_PPO} --connector own_code.Shift(0.01)",
}
NEW_KINDS_CONFIG = f"""{FEATURES_CONFIG}preset = "none"

[train.ppo]
set = {{ n_steps = 32, batch_size = 32, n_epochs = 1, "policy_kwargs.net_arch" = [4] }}

[train.dqn]
set = {{ learning_starts = 16, buffer_size = 200, "policy_kwargs.net_arch" = [4] }}

[train.marwil]
steps = 64
set = {{ batch_size = 8, "policy_kwargs.net_arch" = [4] }}

[env."CartPole-v1".dqn]
replay = "prioritized(alpha=0.5)"

[env."own_code:Walk"]
n_envs = 2
connectors = ["normalize"]
overlap = true
env_timeout = "1m"
"""
# The trainings of 0.2.0. Each is there under its name, and as NAME-stopped, cut off halfway.
NEW_KINDS = {
    "self-play": "train sb3 classic/tictactoe-v3 --algo dqn --past-opponents 0.5",
    "challenger": "train sb3 classic/tictactoe-v3 --algo dqn --opponent self-play",
    "teams": "train sb3 mpe2:mpe/simple_adversary-v3 --policy-map separate --connector normalize",
    "prioritized": "train sb3 CartPole-v1 --algo dqn",
    "clone": "train offline demos --algo marwil",
    "runners": "train sb3 own_code:Walk --steps 192 --env-runners 2",
}
SHOP = """\
import gymnasium as gym
import numpy as np

DAYS = {"played": 0}


class Shop(gym.Env):
    observation_space = gym.spaces.Box(0, 100, (1,), np.int64)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, api_key=""):
        self.api_key, self.price = api_key, float(np.loadtxt("price.txt"))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        DAYS["played"] += 1
        self.day, self.steps = DAYS["played"] % 100, 0
        return np.array([self.day]), {}

    def step(self, action):
        self.steps += 1
        return np.array([self.day]), self.price * self.day, self.steps == 7, False, {}
"""
# The trainings of 0.3.0, kept as those of 0.2.0 are.
COMBINED_KINDS = {
    "shop": "train sb3 own_code:Shop --env-arg api_key=made-up-8f3a61c0 --connector normalize",
    "batch": "train sb3 CartPole-v1 --algo ppo --vectorized --n-envs 2 --steps 192",
    "lagging": "train sb3 CartPole-v1 --algo dqn --overlap --set n_steps=3",
    "game": "train sb3 classic/tictactoe-v3 --algo dqn --replay prioritized",
}
STORE = (
    SHOP
    + """

class Mixed(Shop):
    action_space = gym.spaces.Dict({"on": Shop.action_space, "price": gym.spaces.Box(0, 500, (1,))})


class Masked(Shop):
    def action_masks(self):
        return np.array([True, self.steps % 2])


class Picture(Shop):
    observation_space = gym.spaces.Box(0, 255, (3, 7, 7), np.uint8)

    def reset(self, *, seed=None, options=None):
        return np.full((3, 7, 7), super().reset(seed=seed)[0], np.uint8), {}

    def step(self, action):
        day, *rest = super().step(action)
        return np.full((3, 7, 7), day, np.uint8), *rest


def rule(observation):
    return 1
"""
)
SCRIPT = """\
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, seed=0, policy_kwargs={"net_arch": [4]})
evaluate_policy(model.learn(64), model.get_env(), n_eval_episodes=2)
"""
# `agentctl run` needs a process of its own.
AS_EXAMPLE = """
import socket, sys
from agentctl.cli.main import main
socket.gethostname = lambda: "example"
words, sys.argv = sys.argv[1:], ["agentctl"]
main(words)()
"""
SMALL_REPLAY = f"{TINY} --set learning_starts=16 --set batch_size=8 --set buffer_size=200"
# More trainings of 0.3.0: other networks, classes that SB3 lacks, and envs to be judged on.
OWN_MODELS = {
    "mixed": "train sb3 own_code:Mixed",
    "memory": f"train sb3 own_code:Masked --algo recurrent_ppo {TINY_PPO}"
    " --set policy_kwargs.lstm_hidden_size=4",
    "picture": "train sb3 own_code:Picture"
    " --policy agentctl.agents.sb3.standalone.grid_cnn.GridCnnPolicy"
    " --set policy_kwargs.features_extractor_kwargs.features_dim=4",
    "double": "train sb3 CartPole-v1 --algo dqn --set double_q=True"
    " --set policy_kwargs.dueling=True",
    "quantiles": f"train sb3 CartPole-v1 --algo qrdqn {SMALL_REPLAY}"
    " --set policy_kwargs.n_quantiles=3",
    "judged": "train sb3 Pendulum-v1 --env-arg max_episode_steps=8 --eval-env-arg g=5.0"
    " --test-env-arg g=2.0 --eval-every 32",
}
VIEWS = ("show {}", "show {} --record", "episodes {}", "episodes {} --periodic", "metrics {}")


def run(text):
    with redirect_stdout(io.StringIO()) as out:
        main([*text.split(), "--json"])
    return json.loads(out.getvalue())


def seen(experiments):
    """What each command gives, by its text. A checkpoint's path depends on where the store is."""
    texts = [f"runs {view.format(each['id'])}" for each in run("runs list") for view in VIEWS]
    texts += ["runs tree", "leaderboard", *(f"compare {name}" for name in experiments)]
    documents = {text: run(text) for text in texts}
    for document in documents.values():
        for saved in document.get("checkpoints", ()) if isinstance(document, dict) else ():
            saved["path"] = Path(saved["path"]).name
    return documents


def stopping_when(is_time):
    """Stops a command as Ctrl-C would, once the function `is_time` says so."""
    return mock.patch("agentctl.system.signals.StopRequest.is_set", side_effect=is_time)


def stopping_at(step):
    def stop(_, loop):
        if loop.step >= step:
            raise Stopped

    return mock.patch("agentctl.agents.jobs.hooks.StopOnRequest.before_rollout", stop)


def record_project():
    Path("agentctl.toml").write_text(CONFIG)
    with api.open_run("study", tags={"team": "é, 日本"}) as group:
        group.log({"odd": float("nan"), "large": float("inf")}, step=1)
        run("train sb3 CartPole-v1 --name parent --tag k=v")
        run("train sb3 --from parent --checkpoint best --seed 1 --eval-every 0 --name child")
    run("eval --baseline random --env CartPole-v1")
    with stopping_at(72):
        run("train sb3 CartPole-v1 --algo dqn --name stopped")
    run("sweep sb3 --use rates --name rates")
    shutil.copy(DATA / "agentos-components.json", "records.json")
    run("import records.json")
    Path("records.json").unlink()


def record_features():
    from sb3_contrib import MaskablePPO
    from stable_baselines3 import PPO

    Path("agentctl.toml").write_text(FEATURES_CONFIG)
    Path("own_code.py").write_text(OWN_CODE)
    shutil.copy(ROOT / "examples" / "penguins.csv", ".")
    for name, text in TRAININGS.items():
        run(f"{text} --name {name}")

    settings = {"n_steps": 32, "batch_size": 32, "seed": 0, "policy_kwargs": {"net_arch": [4]}}
    for name, algorithm, source in (
        ("script", PPO, "connector"),
        ("table-script", MaskablePPO, "table"),
    ):
        model = algorithm("MlpPolicy", api.load_policy(source).make_env(), **settings)
        model.learn(64, callback=api.RecordingCallback(name))
        run(f"eval --from {name} --episodes 2 --name {name}-score")

    with stopping_at(72):
        run(
            f"train sb3 Pendulum-v1 --algo sac {TINY} --steps 128 --env-arg max_episode_steps=20"
            " --set learning_starts=16 --set batch_size=8 --set buffer_size=200"
            " --connector normalize --connector own_code.Shift(0.01) --name stopped"
        )

    paid = f"sb3 own_code:Paid {TINY_PPO} --jobs 1 --seeds 1"
    run(f"tune {paid} --space gamma=0.9,0.99 --trials 1 --name tuned")
    scored = len(api.list_runs(type="evaluate", status="finished"))
    with stopping_when(lambda: len(api.list_runs(type="evaluate", status="finished")) > scored):
        run(f"sweep {paid} --grid gamma=0.9,0.99 --name sweep")
    # With this seed, the sixth trial pays least and is pruned. The search is stopped after it.
    cut_short = len(api.list_runs(type="learn", status="interrupted"))
    with stopping_when(lambda: len(api.list_runs(type="learn", status="interrupted")) > cut_short):
        run(
            f"tune {paid} --space env_args.pay=uniform(0,10) --trials 7 --seed 0 --steps 384"
            " --eval-every 64 --name search"
        )


def record_own_work():
    Path("agentctl.toml").write_text(f"{FEATURES_CONFIG}\n[code]\ninclude = ['pay.txt']\n")
    Path("own_code.py").write_text(OWN_WORK)
    Path("pay.txt").write_text("1")
    train = f"train sb3 own_code:Walk {TINY_PPO} --info place:max --callback own_code.Levels"
    run(
        f"{train} --set learning_rate=fn(own_code.rate) --eval-every 32 --keep-checkpoints"
        " --best-by info/place:min --stop-at success_rate>1 --name first"
    )
    with stopping_at(32):
        run(f"{train} --name stopped")
    Path("pay.txt").write_text("10")
    run("eval --from first --name edited")
    run(f"{train} --seeds 3 --jobs 1 --name seeds --resume")
    Path("own_code.py").unlink()


def record_whole_and_stopped(trainings):
    for name, text in trainings.items():
        assert run(f"{text} --name {name}")["status"] == "finished"
        with stopping_at(32):
            assert run(f"{text} --checkpoint-every 32 --name {name}-stopped")["checkpoints"]


def record_combined_kinds():
    Path("agentctl.toml").write_text(NEW_KINDS_CONFIG)
    Path("own_code.py").write_text(SHOP)
    Path("price.txt").write_text("2")
    record_whole_and_stopped(COMBINED_KINDS)
    run("sweep sb3 own_code:Shop --grid gamma=0.9,0.99 --seeds 1 --jobs 1 --name gammas")


def record_own_models():
    Path("agentctl.toml").write_text(NEW_KINDS_CONFIG)
    Path("own_code.py").write_text(STORE)
    Path("price.txt").write_text("2")
    record_whole_and_stopped(OWN_MODELS)
    run("eval --from double --grid max_steps=5,10 --jobs 1 --name grid")
    run("eval --baseline own_code.rule --env own_code:Shop --name rule")
    run("check own_code:Mixed --try --seeds 1 --jobs 1 --name tried")
    Path("train.py").write_text(SCRIPT)
    subprocess.run(
        [sys.executable, "-c", AS_EXAMPLE, "run", "--name=script", "train.py"], check=True
    )


def record_new_kinds():
    Path("agentctl.toml").write_text(f"{NEW_KINDS_CONFIG}\n[code]\ninclude = ['pay.txt']\n")
    Path("own_code.py").write_text(OWN_WORK)
    Path("pay.txt").write_text("1")
    run("eval --baseline random --env CartPole-v1 --episodes 4 --dataset demos")
    record_whole_and_stopped(NEW_KINDS)
    run("train sb3 --from clone --name fine-tuned")
    run("sweep offline demos --algo marwil --grid beta=1,2 --jobs 1 --name betas")


# For each archive: what makes its runs, and the experiments that `compare` is asked about.
ARCHIVES = {
    "0.1.0/project.tar.gz": (record_project, ["rates"]),
    "0.1.0/features.tar.xz": (record_features, ["tuned", "sweep"]),
    "0.1.0/own-work.tar.xz": (record_own_work, ["seeds"]),
    "0.2.0/project.tar.xz": (record_new_kinds, ["betas"]),
    "0.3.0/project.tar.xz": (record_combined_kinds, ["gammas"]),
    "0.3.0/own-models.tar.xz": (record_own_models, ["grid", "tried"]),
}


def write_archive(file, record, experiments):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        record()
        Path("expected.json").write_text(json.dumps(seen(experiments)))
        run(
            f"export {' '.join(each['id'] for each in run('runs list'))} -o bundle.zip --with-state"
        )
        Path("store/reserve").unlink()
        with tarfile.open(file, f"x:{file.suffix[1:]}") as archive:
            archive.add(".", filter=without_owner)


def without_owner(entry):
    is_cache = "__pycache__" in entry.name
    return None if is_cache else entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


# A worker process imports this script under the second name, and records its host too.
if __name__ in ("__main__", "__mp_main__"):
    mock.patch("socket.gethostname", return_value="example").start()

if __name__ == "__main__":
    os.environ["LOGNAME"], sys.argv = "example", ["agentctl"]
    for name, recipe in ARCHIVES.items():
        if not (file := RELEASED / name).exists():
            file.parent.mkdir(exist_ok=True)
            write_archive(file, *recipe)
