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

from helpers import DATA, ROOT, stopping_at, stopping_when
from released_samples import (
    AS_EXAMPLE,
    COMBINED_KINDS,
    CONFIG,
    FEATURES_CONFIG,
    NEW_KINDS,
    NEW_KINDS_CONFIG,
    OWN_CODE,
    OWN_MODELS,
    OWN_WORK,
    SCRIPT,
    SHOP,
    STORE,
    TINY,
    TINY_PPO,
    TRAININGS,
)

from agentctl import api
from agentctl.cli.main import main

RELEASED = DATA / "released"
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
