"""Notices that a model or policy was changed, in little enough time to look after each step."""

import inspect
import sys
from collections.abc import Iterable
from functools import cache
from operator import attrgetter, is_
from typing import Any

import torch
from stable_baselines3.common.policies import BaseModel

from agentctl.agents.engines.accelerated import torch_internals
from agentctl.agents.engines.accelerated.patches import is_users
from agentctl.agents.sb3 import internals
from agentctl.agents.specs.algorithms import PACKAGES, STANDALONE

# The learners read these from the model whenever they use them. Any other argument of an
# algorithm's constructor may be a constant of their programs.
_READ_LIVE = frozenset(
    {"learning_rate", "clip_range", "clip_range_vf", "n_epochs", "target_kl", "gradient_steps"}
    | {"train_freq", "action_noise", "policy_delay", "verbose", "tensorboard_log", "env", "policy"}
)
# The model's parts, beside the policy's own, by the names under which SB3's code uses them.
PARTS = (
    *("actor", "critic", "actor_target", "critic_target"),
    *("q_net", "q_net_target", "quantile_net", "quantile_net_target"),
)
_OTHER_PARTS = ("policy", "rollout_buffer", "replay_buffer", "log_ent_coef", "ent_coef_optimizer")
_BUFFER_METHODS = ("add", "get", "sample", "compute_returns_and_advantage")
_REPLAY_ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")

# Those of an MLP, which is looked at after each step.
_WITHOUT_SETTINGS = (torch.nn.Linear, torch.nn.Flatten, torch.nn.ReLU, torch.nn.Tanh)
_OF_EVERY_MODULE = {*vars(torch.nn.Module()), "_flat_weights", "_flat_weight_refs"}


class Snapshot:
    """What some objects were made of at one moment."""

    def __init__(self) -> None:
        self._empty: list[Any] = []
        self._sized: list[Any] = []
        self._sizes: list[int] = []
        self._holders: list[dict[str, Any]] = []
        self._keys: list[str] = []
        self._held: list[Any] = []
        self.add_methods(object, ())

    def add_modules(self, policy: torch.nn.Module) -> None:
        """Notes each module's layers, weights and hooks, and that no method was put on it."""
        self.add_sizes(torch_internals.global_hooks())
        for module in policy.modules():
            self.add_sizes([vars(module), *torch_internals.hooks_of(module)])
            for members in torch_internals.members_of(module):
                self.add_sizes([members])
                self.add_items(members, members)
            if type(module) not in _WITHOUT_SETTINGS:
                self._add_settings(module)

    def _add_settings(self, module: torch.nn.Module) -> None:
        """Notes what a recording of the module's forward pass may have taken as a constant."""
        attributes = vars(module)
        # SB3's policies only hold modules, and keep the noise and the masks of their last step.
        if not isinstance(module, BaseModel):
            own = attributes.keys() - _OF_EVERY_MODULE
            self.add_items(attributes, own)
            for container in (attributes[name] for name in own if type(attributes[name]) is dict):
                self.add_items(container, container)
        for kind in filter(is_users, type(module).__mro__):
            for function in filter(inspect.isfunction, vars(kind).values()):
                names = function.__globals__.keys() & function.__code__.co_names
                self.add_items(function.__globals__, names)

    def add_sizes(self, containers: Iterable[Any]) -> None:
        for container in containers:
            (self._sized if container else self._empty).append(container)
            self._sizes += [len(container)] if container else []

    def add_items(self, holder: dict[str, Any], keys: Iterable[str]) -> None:
        """Notes which objects a dict has under these keys."""
        for key in keys:
            self._holders.append(holder)
            self._keys.append(key)
            self._held.append(holder.get(key))

    def add_methods(self, kind: type, names: Iterable[str]) -> None:
        """Notes which functions a class has under these names."""
        self._names = [name for name in names if hasattr(kind, name)]
        self._classes = [kind] * len(self._names)
        self._methods = [getattr(kind, name) for name in self._names]

    def add_policy_code(self, policy: Any) -> None:
        """Notes the methods with which the policy acts, and the bounds of its actions."""
        self.add_methods(type(policy), internals.ACTING_METHODS)
        self.add_items(vars(policy), ["action_space", "observation_space"])
        self.add_items(vars(policy.action_space), ["low", "high"])

    def holds(self) -> bool:
        return (
            not any(self._empty)
            and [*map(len, self._sized)] == self._sizes
            and all(map(is_, map(dict.get, self._holders, self._keys), self._held))
            and [*map(getattr, self._classes, self._names)] == self._methods
        )


def structure_of(model: Any, *, with_optimizer_states: bool = True) -> Snapshot:
    """Returns a snapshot of the model's modules, optimizers and buffers."""
    snapshot, attributes = Snapshot(), vars(model)
    snapshot.add_modules(model.policy)
    methods = internals.learning_methods(model)
    snapshot.add_methods(type(model), methods)
    # A `train` or `collect_rollouts` that is put on the model itself is what `learn` calls anyway.
    snapshot.add_items(attributes, [*attributes.keys() & {*PARTS, *_OTHER_PARTS}, *methods[2:]])
    for module in model.policy.modules():
        snapshot.add_items(vars(module), vars(module).keys() & {"optimizer", "action_dist"})
    for _, optimizer in internals.optimizers(model):
        own = vars(optimizer)
        snapshot.add_sizes(torch_internals.hooks_of(optimizer))
        snapshot.add_items(own, ["step"])
        if with_optimizer_states:
            snapshot.add_sizes([own["state"], own["param_groups"]])
            snapshot.add_items(own, ["state", "param_groups"])
    if (buffer := attributes.get("replay_buffer")) is not None:
        snapshot.add_items(vars(buffer), _REPLAY_ARRAYS)
    snapshot.add_items(vars(attributes.get("rollout_buffer", buffer)), _BUFFER_METHODS)
    return snapshot


class Surroundings:
    """The code and the numbers that a model's parts depend on. It is too slow for each step."""

    def __init__(self, model: Any) -> None:
        self._model, self._kind = model, type(model)
        modules = list(model.policy.modules())
        heads = [module.action_dist for module in modules if hasattr(module, "action_dist")]
        buffer = getattr(model, "replay_buffer", None) or model.rollout_buffer
        kinds = {base for part in (model, buffer, *modules, *heads) for base in type(part).__mro__}
        kinds = {kind for kind in kinds if kind.__module__.startswith(PACKAGES)} | {self._kind}
        paths = {kind.__module__ for kind in kinds if kind.__module__.startswith(PACKAGES)}
        leaves = [
            m for m in modules if not (any(torch_internals.members_of(m)) or is_users(type(m)))
        ]
        owners = [*kinds, *(sys.modules[path] for path in paths if path in sys.modules), *leaves]
        self._mappings = list(map(vars, owners))
        self._copies = list(map(dict, self._mappings))
        self._grown = list(map(vars, [buffer, *heads]))
        self._sizes = list(map(len, self._grown))

    def holds(self) -> bool:
        is_same = type(self._model) is self._kind and self._mappings == self._copies
        return is_same and list(map(len, self._grown)) == self._sizes


class Settings:
    """The settings of a model that a learner's programs hold as constants."""

    def __init__(self, model: Any) -> None:
        self._model = model
        buffer = "rollout_buffer" if hasattr(model, "rollout_buffer") else "replay_buffer"
        of_buffer = sorted(vars(getattr(model, buffer)).keys() & {"gamma", "gae_lambda", "n_steps"})
        kind: type = type(model)
        self.names = [name for name in ("n_envs", *_arguments(kind)) if hasattr(model, name)]
        self.names += [f"{buffer}.{name}" for name in of_buffer]
        self._read_attributes = attrgetter(*self.names)
        self._groups, self._keys = [], []
        for name, optimizer in internals.optimizers(model):
            for key in sorted(optimizer.defaults.keys() - {"lr"}):
                self._groups.append(optimizer.param_groups[0])
                self._keys.append(key)
                self.names.append(f"{name}'s {key}")
        self._has_temperature = getattr(model, "ent_coef_tensor", None) is not None
        self.names += ["ent_coef_tensor"] * self._has_temperature

    def read(self) -> list[Any]:
        """Returns their present values, in the order of `names`."""
        values = [*self._read_attributes(self._model), *map(dict.get, self._groups, self._keys)]
        return [*values, self._model.ent_coef_tensor.item()] if self._has_temperature else values


@cache
def _arguments(kind: type) -> list[str]:
    bases = [base for base in kind.__mro__ if base.__module__.startswith((*PACKAGES, STANDALONE))]
    names = {name for base in bases for name in inspect.signature(base).parameters}
    return sorted(names - _READ_LIVE)
