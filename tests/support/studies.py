"""Small studies, and runs whose curves are known."""

from gated_runs import unseeded

from agentctl.agents.metrics.keys import TRAINING_RETURN
from agentctl.store.types import RunFacts
from agentctl.store.write.writer import RunWriter

CARTPOLE, GRADED = "CartPole-v1", "toy_envs:Graded"


def sweep(cli, *flags, name="study", seeds=2):
    """Two learning rates on two envs, in worker processes."""
    _, *words = unseeded(steps=128)
    del words[1]
    grid = ["--grid", f"env={GRADED},{CARTPOLE}", "--grid", "learning_rate=1e-3,0.03"]
    return cli.json("sweep", *words, *grid, "--seeds", seeds, "--name", name, *flags)


def group_of(cli, name, seeds, *flags, env=CARTPOLE, **basics):
    if name not in [run["name"] for run in cli.json("runs", "list", "--type", "group")]:
        cli.json("runs", "new", name)
    return [cli.train("--seed", seed, "--outer", name, *flags, env=env, **basics) for seed in seeds]


def recorded(store, values, name=None, key=TRAINING_RETURN, **facts):
    """The id of a learn run that has these values at steps 1,000, 2,000 and so on."""
    facts = {"type": "learn", "name": name, "algo": "ppo", "env": "Toy-v0"} | facts
    writer = RunWriter(store, RunFacts(**facts))
    for index, value in enumerate(values, start=1):
        writer.add_metrics(1000 * index, value if isinstance(value, dict) else {key: value})
    writer.end("finished")
    return writer.id


def recorded_seeds(store, name, curves, **facts):
    """The id of a group with one setting, which has a seed for each curve."""
    group = recorded(store, [], name, type="group", **facts)
    for seed, values in enumerate(curves):
        recorded(store, values, seed=seed, outer_run=group, setting_id=group, **facts)
    return group
