"""Puts every entry of rl_zoo3's settings files through `train --dry-run`, and counts the outcomes.

    python benchmarks/zoo_census.py [--verbose] [--only outcomes|engine]

It then counts the entries without images whose settings the fast engine covers. Most of their envs
are not installed, so each is built on a stand-in with the kind of spaces that its settings need.

The exit status is 1 if an entry ends in a traceback, or in a message of no known cause.
"""

import argparse
import io
import multiprocessing
import os
import re
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import chdir, redirect_stderr, redirect_stdout
from importlib.metadata import distribution
from json import loads
from pathlib import Path

import yaml

from agentctl.cli.main import main as agentctl

RESOLVES, UNEXPLAINED = "resolves", "UNEXPLAINED"
CAUSES = {
    "agentctl does not train the algorithm": r"does not train the algorithm",
    "the env's version is retired": r"can no longer be made|'(.+)-v\d+'. Did you mean \1-v",
    "the env's package is not installed": r"Unknown environment",
    "the entry names a policy that its algorithm lacks": r"Unknown \w+ policy",
    "its replay buffer is larger than this machine's memory": r"A replay buffer of .* takes",
    "an extra is not installed": r"needs the \w+ extra",
    "a wrapper's package is not installed": r"No module named",
    "a key that agentctl does not support": r"\]: (callback|model_class|vec_env_wrapper|normalize)",
}
# Envs that no entry names, so that `default` applies.
OWN_ENVS = """
import gymnasium as gym
Discrete = lambda: gym.make("CartPole-v1")
Continuous = lambda: gym.make("Pendulum-v1")

class Goals(gym.ObservationWrapper):
    KEYS = ("observation", "achieved_goal", "desired_goal")

    def __init__(self):
        super().__init__(Continuous())
        parts = dict.fromkeys(self.KEYS, self.env.observation_space)
        self.observation_space = gym.spaces.Dict(parts)

    def observation(self, observation):
        return dict.fromkeys(self.KEYS, observation)

    def compute_reward(self, achieved, desired, info):
        return -abs(achieved - desired).sum(-1)
"""
COVERED = "covered"
# What belongs to an entry's own env, and would not fit a stand-in.
ENV_KEYS = ("env_wrapper", "env_kwargs")


def dry_run(*arguments: str) -> dict:
    """The plan, or the refusal under `error`."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()):
        agentctl(["train", "sb3", *arguments, "--dry-run", "--json"])
    return loads(out.getvalue())


def env_for(file: Path, name: str) -> str:
    if name == "atari":
        return "BreakoutNoFrameskip-v4"
    if name == "default":
        return "own_envs:Discrete" if "dqn" in file.stem else "own_envs:Continuous"
    # The Zoo registers these itself.
    return f"rl_zoo3.import_envs:{name}" if "NoVel" in name else name


def outcome(entry: tuple[Path, str]) -> tuple[str, str]:
    file, name = entry
    arguments = (env_for(file, name), "--zoo-config", str(file))
    try:
        message = dry_run(*arguments).get("error")
        # Whether a buffer of 50 GB fits says something about this machine, not about the entry.
        if message and "MemoryError" in message:
            message = dry_run(*arguments, "--set", "buffer_size=1000").get("error")
    except Exception:
        return UNEXPLAINED, traceback.format_exc()
    if message is None:
        return RESOLVES, ""
    return next((c for c, text in CAUSES.items() if re.search(text, message)), UNEXPLAINED), message


def silence_libraries() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def count_outcomes(entries: list[tuple[Path, str]], verbose: bool) -> int:
    counts: Counter[str] = Counter()
    # Each entry gets a process of its own, so that neither its imports nor its buffer outlive it.
    # Forking after these dry runs spares each the slow imports.
    for env in ("LunarLander-v3", "Hopper-v5", "ALE/Pong-v5"):
        dry_run(env, "--algo", "trpo", "--preset", "none")
    context = multiprocessing.get_context("fork")
    with context.Pool(1, silence_libraries, maxtasksperchild=1) as pool:
        outcomes = pool.imap(outcome, entries)
        for (file, name), (cause, message) in zip(entries, outcomes, strict=True):
            counts[cause] += 1
            if cause == UNEXPLAINED or (verbose and message):
                print(f"{file.name} [{name}] {cause}: {message}", flush=True)
    print(f"{counts.pop(RESOLVES, 0):4}  resolve")
    for cause, count in counts.most_common():
        print(f"{count:4}  refused: {cause}")
    return int(UNEXPLAINED in counts)


def engine_verdict(file: Path, settings: dict) -> str:
    """COVERED, or else what agentctl gives as the reason."""
    own = {key: value for key, value in settings.items() if key not in ENV_KEYS}
    if "buffer_size" in own:
        own["buffer_size"] = 1000
    Path(file.name).write_text(yaml.safe_dump({"default": own}))
    env = "own_envs:Goals" if "MultiInput" in own.get("policy", "") else env_for(file, "default")
    plan = dry_run(env, "--zoo-config", file.name, "--device", "cpu")
    if "error" in plan:
        return f"refused: {plan['error'].splitlines()[0]}"
    return COVERED if plan["engine"] == "fast" else f"stock: {plan['engine_reason']}"


def count_covered(entries: dict[tuple[Path, str], dict], verbose: bool) -> None:
    counts: Counter[str] = Counter()
    for (file, name), settings in entries.items():
        if "Cnn" not in settings.get("policy", ""):
            verdict = engine_verdict(file, settings)
            counts[verdict] += 1
            if verbose and verdict != COVERED:
                print(f"{file.name} [{name}] {verdict}", flush=True)
    print(f"{counts.total():4}  entries without images")
    print(f"{counts.pop(COVERED, 0):4}  have settings that the fast engine covers")
    for verdict, count in counts.most_common():
        print(f"{count:4}  {verdict}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verbose", action="store_true", help="print each refusal and reason")
    parser.add_argument("--only", choices=["outcomes", "engine"], help="make just one count")
    options = parser.parse_args()
    # Found without importing rl_zoo3, which would replace Gymnasium's TimeLimit.
    zoo = distribution("rl_zoo3")
    files = sorted(Path(str(zoo.locate_file("rl_zoo3/hyperparams"))).glob("*.yml"))
    entries = {
        (file, name): settings
        for file in files
        for name, settings in yaml.safe_load(file.read_bytes()).items()
    }
    print(f"{len(entries):4}  entries in {len(files)} files of rl_zoo3 {zoo.version}", flush=True)
    status = 0
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("own_envs.py").write_text(OWN_ENVS)
        if options.only != "engine":
            status = count_outcomes(list(entries), options.verbose)
        if options.only != "outcomes":
            count_covered(entries, options.verbose)
    return status


if __name__ == "__main__":
    sys.exit(main())
