"""The lines of a loading script that make one copy of a batch, with no help from agentctl."""

from collections.abc import Callable, Mapping
from typing import Any

from agentctl.agents.envs.batches.base import Batch
from agentctl.agents.envs.batches.making import arguments_of
from agentctl.agents.envs.batches.sources import EnvPoolBatch, Sb3Batch
from agentctl.agents.envs.registry import is_registered, spec_to_make
from agentctl.agents.specs.algorithms import MASKS
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.literals import Call

_ONE_COPY = """\
batch = {making}

def row(rows):
    if isinstance(rows, dict):
        return {{key: row(part) for key, part in rows.items()}}
    return tuple(map(row, rows)) if isinstance(rows, tuple) else rows[0]

class OneCopy(gym.Env):
    observation_space = batch.{single}observation_space
    action_space = batch.{single}action_space

    def reset(self, seed=None, options=None):
        {seeding}
        return row(batch.reset({reset}), {{}}

    def step(self, action):
        observations, rewards, *ends, _ = batch.step({for_all})
        return row(observations), row(rewards), any(map(row, ends)), False, {{}}
{masks}
env = OneCopy()"""
_MASKS = f"""
    def {MASKS}(self):
        return {{}}[0]
"""


def batch_lines(
    spec: EvalSpec, batch: Batch, name: Callable[[str], str], call: Callable[[Call], str]
) -> list[str]:
    """Returns the lines that set `env`. `name` and `call` spell an import and a call in Python."""
    seed, is_sb3 = spec.protocol.seed, isinstance(batch, Sb3Batch)
    reset = ")" if is_sb3 else ")[0]" if isinstance(batch, EnvPoolBatch) else f"seed={seed})[0]"
    masks = f"batch.{MASKS}()"
    if batch.owner_of(MASKS) is None:
        masks = f"batch.{'env_method' if is_sb3 else 'unwrapped.call'}({MASKS!r})"
    elif not is_sb3 and batch.owner_of(MASKS) is not batch.layers[0]:
        masks = f"batch.unwrapped.{MASKS}()"
    return _ONE_COPY.format(
        making=call(_making(spec, seed)),
        single="" if is_sb3 else "single_",
        seeding=f"batch.seed({seed})" if is_sb3 else "super().reset(seed=seed)",
        reset=reset,
        for_all=_for_all(batch, name),
        masks=_MASKS.format(masks) if batch.has(MASKS) else "",
    ).splitlines()


def _for_all(batch: Batch, name: Callable[[str], str]) -> str:
    """Returns the expression that gives each copy the one `action`."""
    repeated = "[action] * batch.num_envs"
    if not batch.has_mixed_actions:
        return f"{name('numpy.array')}({repeated})"
    if isinstance(batch, Sb3Batch):
        return repeated
    empty = name("gymnasium.vector.utils.create_empty_array")
    join = name("gymnasium.vector.utils.concatenate")
    space = "batch.single_action_space"
    return f"{join}({space}, {repeated}, {empty}({space}, batch.num_envs))"


def _making(spec: EvalSpec, seed: int) -> Call:
    """Returns the call that makes the batch."""
    recipe = spec.environment
    module, _, name = recipe.id.rpartition(":")
    if module == "envpool":
        return Call("envpool.make_gymnasium", (name,), {**recipe.args, "seed": seed})
    registered = spec_to_make(recipe.id, vectorized=recipe.vectorized)
    creator: Any = registered.entry_point
    path = creator if isinstance(creator, str) else f"{creator.__module__}:{creator.__name__}"
    arguments: Mapping[str, Any] = arguments_of(registered, recipe.args, n_envs=1)
    return Call(path if is_registered(recipe.id) or not module else recipe.id, (), dict(arguments))
