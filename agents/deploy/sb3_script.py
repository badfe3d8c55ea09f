"""Writes the Python script with which plain SB3 plays an exported model in its env."""

import keyword
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from agentctl.agents.connectors import stand_ins
from agentctl.agents.connectors.onnx_layers import LAYERS
from agentctl.agents.connectors.pipelines import Pipelines, Stage
from agentctl.agents.deploy.batch_script import batch_lines
from agentctl.agents.deploy.call_lines import env_call_line, game_call_line
from agentctl.agents.deploy.game_script import one_agent_class
from agentctl.agents.deploy.standalone_files import exported_path
from agentctl.agents.envs import factory, registry
from agentctl.agents.envs.gaps import class_path
from agentctl.agents.envs.monitors import Env
from agentctl.agents.envs.pettingzoo_ids import registering_module
from agentctl.agents.errors import SpecError
from agentctl.agents.sb3.checkpoints import MODEL, VECNORMALIZE
from agentctl.agents.sb3.model_classes import ModelClasses
from agentctl.agents.specs.algorithms import ALGORITHMS, MASKS
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.literals import Call, Function, parse_call
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.user_code.imports import import_module
from agentctl.agents.user_code.scope import entry_point_module
from agentctl.secrets.placeholders import variables_in

if TYPE_CHECKING:
    from agentctl.agents.deploy.one_agent import OneAgent

_VEC_ENVS = "stable_baselines3.common.vec_env"
_TEMPLATE = """\
{imports}{helpers}


def make_env():
    {making}


{wrapping}
model = {algorithm}.load({model!r}, device="cpu")

envs.seed({seed})
observations, state, info = envs.reset(), None, {{}}
while "episode" not in info:
    {acting}
    observations, _, _, (info,) = envs.step(actions)
print(info["episode"]["r"])
"""
_PREDICT = "actions, state = model.predict(observations, state, deterministic=True{})"
_PREDICT_LEGAL = _PREDICT.format(f", action_masks=envs.env_method({MASKS!r})[0]")
# SB3's own DQN knows no masks.
_BEST_LEGAL = f"""\
values = model.{{}}(model.policy.obs_to_tensor(observations)[0]){{}}.detach().numpy()
    actions = np.where(envs.env_method({MASKS!r}), values, -np.inf).argmax(1)"""
_OWN_NAMES = (
    *("gym", "make_env", "env", "envs", "model", "actions", "observations", "state", "info"),
    *("np", "split", "OneAgent", "game", "values", "batch", "OneCopy", "row", "seen"),
)


def loading_script(
    spec: EvalSpec, env: Env, pipelines: Pipelines, classes: ModelClasses, *, has_statistics: bool
) -> str:
    """A script that prints the return of the spec's first episode.

    Raises SpecError for a connector that no wrapper of Gymnasium or SB3 can stand in for.
    """
    spec = spec.without_secrets()
    assert spec.agent
    source = _Source()
    making = [f"env = {_making(spec.environment, source)}"]
    if batch := factory.batch_in(env):
        making = batch_lines(spec, batch, source.name, source.call)
    limit = factory.time_limit(env)
    if limit is None or spec.protocol.max_steps < limit:
        making.append(f"env = gym.wrappers.TimeLimit(env, {spec.protocol.max_steps})")
    making.append(f"env = {source.name('stable_baselines3.common.monitor.Monitor')}(env)")
    calls = map(parse_call, spec.environment.wrappers)
    making += [f"env = {source.call(call, 'env')}" for call in calls]
    making += [env_call_line(text, env, source.value) for text in spec.environment.calls]
    wrapping = _wrapping(env, pipelines, making, source, has_statistics=has_statistics)
    return _script(spec, source, making, wrapping, classes, uses_masks=spec.agent.uses_masks)


def agent_script(
    spec: EvalSpec, agent: "OneAgent", classes: ModelClasses, *, has_statistics: bool
) -> str:
    """Returns a script that prints one agent's return in an episode among random players."""
    spec, source = spec.without_secrets(), _Source()
    source.imports.add("import numpy as np")
    recipe = spec.environment
    making = [
        *_making_game(recipe, source, is_parallel=agent.is_parallel),
        *(f"game = {source.call(parse_call(text), 'game')}" for text in recipe.wrappers),
        *(game_call_line(text, source.value) for text in recipe.calls),
        f"env = gym.wrappers.TimeLimit(OneAgent(game, {agent.name!r}), {spec.protocol.max_steps})",
        f"env = {source.name('stable_baselines3.common.monitor.Monitor')}(env)",
    ]
    wrapping = _wrapping(agent, agent.pipelines, making, source, has_statistics=has_statistics)
    helpers = one_agent_class(is_parallel=agent.is_parallel)
    return _script(
        spec, source, making, wrapping, classes, uses_masks=agent.uses_masks, helpers=helpers
    )


def _wrapping(
    env: Env, pipelines: Pipelines, making: list[str], source: "_Source", *, has_statistics: bool
) -> list[str]:
    """Returns the lines that stand in for connectors on `envs`, and adds those on `env`."""
    wrapping = [f"envs = {source.name(f'{_VEC_ENVS}.DummyVecEnv')}([make_env])"]
    has_normalized = False
    for stage in pipelines.env_to_module:
        if wrapper := stand_ins.vector_wrapper(stage.connector, source.name):
            wrapping.append(f"envs = {wrapper}")
        elif stand_ins.is_vecnormalize(stage.connector) and not has_normalized:
            wrapping += _normalizing(source)
            has_normalized = True
        else:
            wrapper = stand_ins.observation_wrapper(stage.connector, env, source.name)
            # Gymnasium's wrappers lie beneath all of SB3's.
            if wrapper is None or len(wrapping) > 1:
                raise _no_stand_in(stage)
            making.append(f"env = {wrapper}")
    if has_statistics and not has_normalized:
        wrapping += _normalizing(source)
    for action_stage in reversed(pipelines.module_to_env):
        if (
            wrappers := stand_ins.action_wrappers(action_stage.connector, env, source.name)
        ) is None:
            raise _no_stand_in(action_stage)
        making += [f"env = {text}" for text in wrappers]
    return wrapping


def _script(
    spec: EvalSpec,
    source: "_Source",
    making: list[str],
    wrapping: list[str],
    classes: ModelClasses,
    *,
    uses_masks: bool,
    helpers: str = "",
) -> str:
    assert spec.agent
    agent = spec.agent
    q_values = ("quantile_net", ".mean(1)") if agent.algo == "qrdqn" else ("q_net", "")
    among_legal = _PREDICT_LEGAL if agent.uses_masks else _BEST_LEGAL.format(*q_values)
    path = agent.algo_class or exported_path(classes.model) or ALGORITHMS[agent.algo].path
    loader = source.name(path)
    if (policy := exported_path(classes.policy)) and not exported_path(classes.model):
        source.imports.add(f"import {policy.partition('.')[0]}  # {MODEL} names its policy.")
    return _TEMPLATE.format(
        imports="\n".join(sorted(source.imports, key=lambda line: (line[0] == "f", line))),
        making="\n    ".join([*making, "return env"]),
        wrapping="\n".join(wrapping),
        algorithm=loader,
        model=MODEL,
        seed=spec.protocol.seed,
        helpers=helpers,
        acting=among_legal if uses_masks else _PREDICT.format(""),
    )


class _Source:
    """Spells names and values as Python, and collects the imports that they need."""

    def __init__(self) -> None:
        self.imports = {"import gymnasium as gym"}
        self._paths = dict.fromkeys(_OWN_NAMES, "")

    def name(self, path: str) -> str:
        module, _, name = path.replace(":", ".").rpartition(".")
        if _is_name(f"{module}.{name}") and self._paths.setdefault(name, path) == path:
            self.imports.add(f"from {module} import {name}")
            return name
        return f"getattr({self.name('importlib.import_module')}({module!r}), {name!r})"

    def call(self, call: Call, *leading: str) -> str:
        arguments = [*leading, *map(self.value, call.args), *self.keywords(call.kwargs)]
        return f"{self.name(call.name)}({', '.join(arguments)})"

    def keywords(self, arguments: Mapping[str, Any]) -> list[str]:
        if all(_is_name(key) and "." not in key for key in arguments):
            return [f"{key}={self.value(value)}" for key, value in arguments.items()]
        return [f"**{self.value(dict(arguments))}"]

    def value(self, value: Any) -> str:
        if isinstance(value, Function):
            return self.call(value.call) if value.is_factory else self.name(value.call.name)
        if isinstance(value, dict):
            pairs = (f"{self.value(key)}: {self.value(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, list | tuple):
            items = ", ".join(map(self.value, value))
            if isinstance(value, list):
                return f"[{items}]"
            return f"({items},)" if len(value) == 1 else f"({items})"
        if isinstance(value, float) and not math.isfinite(value):
            return f"float({str(value)!r})"
        if isinstance(value, str) and variables_in(value):
            return f"{self.name('os.path.expandvars')}({value!r})"
        return repr(value)


def _making(recipe: EnvRecipe, source: _Source) -> str:
    module, _, name = recipe.id.rpartition(":")
    what = repr(recipe.id)
    if not registry.is_registered(recipe.id):
        what = f"{source.name('gymnasium.envs.registration.EnvSpec')}('Env', {what})"
    elif not module:
        # Importing it is what registers the id.
        owner = entry_point_module(gym.registry[name].entry_point)
        if owner.partition(".")[0] not in ("gymnasium", "__main__", ""):
            what = repr(f"{owner}:{name}")
    return f"gym.make({', '.join([what, *source.keywords(recipe.args)])})"


def _making_game(recipe: EnvRecipe, source: _Source, *, is_parallel: bool) -> list[str]:
    """Returns the lines that set `game` to the PettingZoo env, without its wrappers."""
    module, _, name = recipe.id.rpartition(":")
    if module and callable(getattr(import_module(module), name, None)):
        return [f"game = {source.call(Call(recipe.id, (), dict(recipe.args)))}"]
    arguments = "parallel" if is_parallel else "aec", name
    making = f"game = {source.call(Call('pettingzoo.make', arguments, dict(recipe.args)))}"
    # Importing it is what registers the id.
    module = module or registering_module(name) or "pettingzoo"
    return [f"{source.name('importlib.import_module')}({module!r})", making]


def _normalizing(source: _Source) -> list[str]:
    return [
        f"envs = {source.name(f'{_VEC_ENVS}.VecNormalize')}.load({VECNORMALIZE!r}, envs)",
        "envs.training = envs.norm_reward = False",
    ]


def _no_stand_in(stage: Stage[Any]) -> SpecError:
    kind = type(stage.connector)
    if kind in LAYERS:
        return SpecError(
            f"Plain SB3 has nothing that does what the connector {stage.label} does in this run. "
            "--format onnx holds it."
        )
    return SpecError(
        f"Plain SB3 cannot run your own connector {class_path(kind)}. "
        "Act with agentctl.api.load_policy, or train with it as a --wrapper."
    )


def _is_name(dotted: str) -> bool:
    return all(part.isidentifier() and not keyword.iskeyword(part) for part in dotted.split("."))
