"""Tells whether the copies of an env in one process would disturb each other."""

from contextlib import ExitStack, suppress

from agentctl.agents.envs.factory import code_of, make_env
from agentctl.agents.envs.monitors import Env
from agentctl.agents.envs.probes.independence import as_bytes
from agentctl.agents.envs.probes.random_play import close_unheard, random_steps
from agentctl.agents.envs.state.module_state import module_state, untouched_modules
from agentctl.agents.envs.state.random_state import seed_global_generators, separate_randomness
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.specs.training import Spec
from agentctl.agents.user_code.audit import Prevented, preventing_effects
from agentctl.agents.user_code.identity import modules_named
from agentctl.agents.user_code.inputs import CODE, VALUE
from agentctl.agents.user_code.locations import SCRIPT
from agentctl.agents.user_code.reach import Reach, called_from

TRIAL_STEPS, LONG_TRIAL_STEPS = 4, 1000


def share_a_simulator(recipe: EnvRecipe) -> bool:
    """Whether one copy's reset changes the episode of another.

    Copies may well share a count of episodes or a generator, as they would under plain SB3.
    """
    code = code_of(recipe)
    names = {name for f in called_from(code.functions, ["step"]) for name in f.__code__.co_names}
    if not (code.hidden or any(variable.name in names for variable in code.variables())):
        return False
    # The run reports what the env raises.
    with (
        separate_randomness(0),
        untouched_modules(),
        suppress(Exception, Prevented),
        ExitStack() as opened,
    ):
        first, second = (_made(recipe, code, opened) for _ in range(2))
        opened.enter_context(preventing_effects(code.is_own_module))
        if _share_variables(first, second):
            # They may share no more than the array in which they return observations.
            return _play(first, LONG_TRIAL_STEPS) != _play(first, LONG_TRIAL_STEPS, second)
        if code.hidden:
            alone = _play(first, TRIAL_STEPS)
            return alone == _play(first, TRIAL_STEPS) != _play(first, TRIAL_STEPS, second)
    return False


def needs_own_process(spec: Spec) -> bool:
    """Whether the env may keep state that cannot be put back, and another process can make it."""
    env = spec.environment
    is_in_memory = any(name.startswith((VALUE, CODE)) for name in env.inputs)
    is_portable = ":" in env.id and SCRIPT not in modules_named(spec) and not is_in_memory
    return is_portable and not env.agents and bool(code_of(env).hidden)


def _made(recipe: EnvRecipe, code: Reach, opened: ExitStack) -> Env:
    env = make_env(recipe)
    opened.callback(close_unheard, env.close, code)
    return env


def _share_variables(first: Env, second: Env) -> bool:
    """Whether a reset of the second takes back what the first one's steps did to a variable."""
    first.reset(seed=0)
    at_start = [held.again() for held in module_state().held()]
    list(random_steps(first, TRIAL_STEPS))
    stepped = [held for held in at_start if held.has_changed(in_generators=False)]
    second.reset(seed=0)
    return any(not held.has_changed(in_generators=False) for held in stepped)


def _play(env: Env, steps: int, other: Env | None = None) -> list[bytes | None]:
    """Returns what the first steps of an episode give. `other` is reset after each."""
    seed_global_generators(0)
    env.reset(seed=0)
    seen = []
    for result in random_steps(env, steps):
        seen.append(as_bytes(result[:4]))
        if other:
            with separate_randomness(1):
                other.reset(seed=1)
    return seen
