"""Experiments whose workers can be held at a gate, and ways to look at their runs."""

from pathlib import Path

from helpers import TOY, quick, wait_for

GATED = "toy_envs:Gated"


def unseeded(command="train", env=TOY, **basics):
    arguments = quick(env, **basics)
    at = arguments.index("--seed")
    return [command, *arguments[1:at], *arguments[at + 2 :]]


def learn_runs(cli, *filters):
    runs = cli.json("runs", "list", "--type", "learn", *filters)
    return sorted(runs, key=lambda run: (run["seed"], run["created_at"]))


def in_full(cli, run):
    return cli.json("runs", "show", run["id"])


def gated(tmp_path, *flags):
    """Arguments of a training that crawls after 100 steps, until the gate is removed."""
    (gate := tmp_path / "gate").touch()
    settings = ["--env-arg", f"gate={gate}", "--checkpoint-every", 96]
    return gate, [*unseeded(env=GATED, steps=960), *settings, *flags]


def held_workers(gate, count):
    wait_for(lambda: len(list(gate.parent.glob("gate-*"))) >= count)
    return [int(file.name.partition("-")[2]) for file in gate.parent.glob("gate-*")]


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True
