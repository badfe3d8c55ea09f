"""The only module that patches SB3. It does so on request, for as long as someone follows it.

It imports neither SB3 nor torch. A module that is not loaded yet is patched when the script imports
it, so what the script sets up before its imports has its usual effect.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, partial, wraps
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any, Protocol

from agentctl.agents.user_code.deferred import without_collections

Function = Callable[..., Any]


class Follower(Protocol):
    """What is told of a script's use of SB3."""

    # `auto`, `fast` or `stock`.
    engine: str

    def learn(self, model: Any, steps: object, call: Callable[[], Any]) -> Any:
        """Stands in for one `learn`. `call` is SB3's own, with the script's arguments."""

    def set_up(self, model: Any, callback: Any) -> None:
        """Called when a `learn` has its logger and its first observations."""

    def saved(self, model: Any, path: object) -> None: ...

    def evaluated(
        self, model: Any, env: Any, rewards: Sequence[float], lengths: Sequence[int]
    ) -> None: ...


_followers: list[Follower] = []
_is_set_aside = ContextVar("is_set_aside", default=False)
# Closing it takes the patches out.
_undoing = ExitStack()
# `evaluate_policy` as SB3 wrote it, by the id of its globals: a module can be imported twice.
_evaluators: dict[int, Function] = {}


@contextmanager
def followed_by(follower: Follower) -> Iterator[None]:
    """A block in which SB3 is patched. Of several followers, only the newest is told."""
    if not _followers:
        sys.meta_path.insert(0, _FINDER)
        _undoing.callback(_remove_finder)
        for name in _PATCHES.keys() & sys.modules.keys():
            _patch(sys.modules[name])
    _followers.append(follower)
    try:
        yield
    finally:
        _followers.remove(follower)
        if not _followers:
            _undoing.close()


@contextmanager
def set_aside() -> Iterator[None]:
    """A block in which the patches do nothing, for agentctl's own use of SB3."""
    token = _is_set_aside.set(True)
    try:
        yield
    finally:
        _is_set_aside.reset(token)


def _follower() -> Follower | None:
    return _followers[-1] if _followers and not _is_set_aside.get() else None


def _learn(original: Function) -> Function:
    def learn(self: Any, *args: Any, **kwargs: Any) -> Any:
        call, follower = partial(original, self, *args, **kwargs), _follower()
        steps = args[0] if args else kwargs.get("total_timesteps")
        return follower.learn(self, steps, call) if follower else call()

    return learn


def _setup_learn(original: Function) -> Function:
    def setup_learn(self: Any, *args: Any, **kwargs: Any) -> Any:
        total_timesteps, callback = original(self, *args, **kwargs)
        if follower := _follower():
            follower.set_up(self, callback)
        return total_timesteps, callback

    return setup_learn


def _save(original: Function) -> Function:
    def save(self: Any, path: object, *args: Any, **kwargs: Any) -> None:
        original(self, path, *args, **kwargs)
        if follower := _follower():
            follower.saved(self, path)

    return save


def _predict(original: Function) -> Function:
    def predict(self: Any, *args: Any, **kwargs: Any) -> Any:
        # The engine takes the masks by name only.
        if not _is_accelerated() or len(args) > 4:
            return original(self, *args, **kwargs)
        return _accelerated("predict").predict(original, self, *args, **kwargs)

    return predict


def _step_wait(original: Function) -> Function:
    def step_wait(self: Any) -> Any:
        if not _is_accelerated():
            return original(self)
        return _accelerated("vec_env").step_wait(original, self)

    return step_wait


def _is_accelerated() -> bool:
    return bool(_followers) and _followers[-1].engine != "stock" and not _is_set_aside.get()


@cache
def _accelerated(name: str) -> ModuleType:
    """A module of the engine, at its first use: it imports SB3, which may be half loaded before."""
    return import_module(f"agentctl.agents.engines.accelerated.{name}")


def _without_compiler(guarded: Function) -> Function:
    """Spares an optimizer's method the import of torch's compiler, which takes 1.5 s.

    The method imports it only to opt out of it, and that matters only once it is loaded.
    """
    plain = getattr(guarded, "__wrapped__", guarded)

    def method(*args: Any, **kwargs: Any) -> Any:
        return (guarded if "torch._dynamo" in sys.modules else plain)(*args, **kwargs)

    return method


def _wrap(module: ModuleType, class_name: str, **wrappers: Callable[[Function], Function]) -> None:
    owner = getattr(module, class_name)
    for name, wrapper in wrappers.items():
        original = vars(owner)[name]
        patched = wraps(original)(wrapper(original))
        # So that whoever unwraps the method once gets what they would have got.
        patched.__wrapped__ = getattr(original, "__wrapped__", original)
        setattr(owner, name, patched)
        _undoing.callback(_unwrap, owner, name, patched, original)


def _unwrap(owner: type, name: str, patched: Function, original: Function) -> None:
    # A patch of the script's on top of ours stays, and ours then only passes its calls on.
    if vars(owner).get(name) is patched:
        setattr(owner, name, original)


def _hear_evaluations(module: ModuleType) -> None:
    """Gives `evaluate_policy` other code, since scripts have imported the function by name."""
    function = module.evaluate_policy
    if getattr(function, "__globals__", None) is not vars(module) or vars(function):
        # The script has put its own function there, or it has this code already.
        return
    original = FunctionType(function.__code__, vars(module), None, function.__defaults__)
    original.__annotations__ = function.__annotations__
    _evaluators[id(vars(module))] = function.__wrapped__ = original
    function.__code__ = _forward_evaluation.__code__
    _undoing.callback(delattr, function, "__wrapped__")
    _undoing.callback(setattr, function, "__code__", original.__code__)


def _forward_evaluation(*args: Any, **kwargs: Any) -> Any:
    # This code runs with the globals of SB3's module, which tell whose function it stands for.
    from agentctl.agents.jobs.scripts.patches import evaluate

    return evaluate(id(globals()), args, kwargs)


def evaluate(module_id: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Returns what that module's `evaluate_policy` does, and tells the follower its episodes."""
    import inspect

    import numpy as np

    original, follower = _evaluators[module_id], _follower()
    try:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
    except TypeError:
        # SB3's function raises it again, in its own words.
        given = {}
    if not (follower and given):
        return original(*args, **kwargs)
    rewards, lengths = original(**given | {"return_episode_rewards": True})
    follower.evaluated(given["model"], given["env"], rewards, lengths)
    if given.get("return_episode_rewards"):
        return rewards, lengths
    return np.mean(rewards), np.std(rewards)


_COMMON = "stable_baselines3.common"
_PATCHES: dict[str, Callable[[ModuleType], None]] = {
    f"{_COMMON}.base_class": partial(
        _wrap, class_name="BaseAlgorithm", _setup_learn=_setup_learn, save=_save
    ),
    f"{_COMMON}.on_policy_algorithm": partial(_wrap, class_name="OnPolicyAlgorithm", learn=_learn),
    f"{_COMMON}.off_policy_algorithm": partial(
        _wrap, class_name="OffPolicyAlgorithm", learn=_learn
    ),
    f"{_COMMON}.policies": partial(_wrap, class_name="BasePolicy", predict=_predict),
    f"{_COMMON}.vec_env.dummy_vec_env": partial(
        _wrap, class_name="DummyVecEnv", step_wait=_step_wait
    ),
    f"{_COMMON}.evaluation": _hear_evaluations,
    # These two have loops of their own.
    "sb3_contrib.ppo_mask.ppo_mask": partial(_wrap, class_name="MaskablePPO", learn=_learn),
    "sb3_contrib.ars.ars": partial(_wrap, class_name="ARS", learn=_learn),
    "sb3_contrib.common.maskable.policies": partial(
        _wrap, class_name="MaskableActorCriticPolicy", predict=_predict
    ),
    "sb3_contrib.common.maskable.evaluation": _hear_evaluations,
    "torch.optim.optimizer": partial(
        _wrap,
        class_name="Optimizer",
        add_param_group=_without_compiler,
        state_dict=_without_compiler,
        load_state_dict=_without_compiler,
    ),
}
# Looking for garbage among what these import would cost a second.
_LARGE = ("torch", "stable_baselines3")


def _patch(module: ModuleType) -> None:
    if patch := _PATCHES.get(module.__name__):
        patch(module)


class _Finder:
    """Has the modules in `_PATCHES` patched as soon as they are imported."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _PATCHES and name not in _LARGE:
            return None
        others = (
            finder
            for finder in sys.meta_path
            if finder is not self and hasattr(finder, "find_spec")
        )
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's loader, until that has run."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        with without_collections():
            self._loader.exec_module(module)
        if _followers:
            _patch(module)


_FINDER = _Finder()


def _remove_finder() -> None:
    # A new list, since an import may be going through the old one.
    sys.meta_path = [finder for finder in sys.meta_path if finder is not _FINDER]
