"""The only module that touches private names of SB3's objects, or patches a loaded torch.

Neither library promises to keep these, so this is the file to check against a new release.
So are those of `standalone/`, whose subclasses have to do without it.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

# The model's attributes that a resumed run goes on from. Manifests store them under these names.
COUNTERS = ("_n_updates", "_n_calls", "_episode_num", "exploration_rate")
# The model's attributes that a resumed run has by other means, or that describe one process.
NOT_RESUMED = (
    *("policy", "actor", "critic", "actor_target", "critic_target", "q_net", "q_net_target"),
    *("quantile_net", "quantile_net_target", "log_ent_coef", "ent_coef_optimizer"),
    *("batch_norm_stats", "batch_norm_stats_target", "actor_batch_norm_stats"),
    *("critic_batch_norm_stats", "actor_batch_norm_stats_target", "critic_batch_norm_stats_target"),
    *("env", "_vec_normalize_env", "replay_buffer", "rollout_buffer", "device", "policy_kwargs"),
    *("num_timesteps", "_total_timesteps", "_num_timesteps_at_start", "start_time"),
    *("_logger", "_custom_logger", "tensorboard_log", "collect_rollouts", "_excluded_save_params"),
    *("train", "_sample_action", "__getstate__"),
)
# What adding to a replay buffer changes beside its rows. The last three are HER's.
BUFFER_BOOKKEEPING = ("pos", "full", "ep_start", "ep_length", "_current_ep_start")
# The argument of an algorithm's constructor that, if False, leaves out networks and buffers.
INIT_SETUP_MODEL = "_init_setup_model"
# The method of a rollout or replay buffer that gathers the batch at some indices.
GET_SAMPLES = "_get_samples"
# The method with which an off-policy model explores.
SAMPLE_ACTION = "_sample_action"
# How the names begin of a policy's methods that only build its modules.
BUILDING_METHODS = ("__init__", "_build", "make_", "init_weights", "_get_constructor_parameters")
# The methods through which a policy's `predict` comes to its actions.
ACTING_METHODS = (
    *("_predict", "forward", "get_distribution", "extract_features", "obs_to_tensor"),
    "_get_action_dist_from_latent",
)
# Keys of `data` in a saved zip, which holds the model's attributes.
SAVED_PLANNED_STEPS = "_total_timesteps"
SAVED_FIRST_STEP = "_num_timesteps_at_start"
SAVED_PROGRESS = "_current_progress_remaining"
SAVED_LAST_OBS = "_last_obs"
SAVED_LAST_RAW_OBS = "_last_original_obs"
SAVED_LSTM_STATES = "_last_lstm_states"
# Attributes of a saved action noise: the one that a vectorised noise copies, its mean and its std.
SAVED_BASE_NOISE = "_base_noise"
SAVED_NOISE_MOMENTS = ("_mu", "_sigma")
# From this many weights on, a layer takes long to initialise: minutes at a hundred times as many.
LARGE_LAYER = 1_000_000


def n_updates(model: Any) -> int:
    """The number of updates so far. PPO counts epochs."""
    count: int = model._n_updates
    return count


def set_n_updates(model: Any, count: int) -> None:
    model._n_updates = count


def count_update(model: Any) -> None:
    model._n_updates += 1


def n_calls(model: Any) -> int:
    """How many steps of all envs DQN has counted towards its target updates."""
    count: int = model._n_calls
    return count


def count_call(model: Any) -> int:
    """Counts one step of all envs towards DQN's next target update, and returns the total."""
    count: int = model._n_calls + 1
    model._n_calls = count
    return count


def count_episodes(model: Any, episodes: int) -> int:
    """Counts so many more episodes of an off-policy model, and returns the total."""
    total: int = model._episode_num + episodes
    model._episode_num = total
    return total


def after_step(model: Any) -> None:
    """Does what an off-policy model does after each step: DQN's target update and exploration."""
    model._on_step()


def learning_methods(model: Any) -> tuple[str, ...]:
    """The model's methods whose work the fast engine does in their place."""
    shared = ("collect_rollouts", "train", "_update_learning_rate")
    off_policy = (SAMPLE_ACTION, "predict", "_store_transition", "_on_step")
    return shared + off_policy if hasattr(model, SAMPLE_ACTION) else shared


def setup_learn(model: Any, total_steps: int) -> None:
    """Does what `learn` does before its loop, to go on from the model's step to `total_steps`."""
    model._setup_learn(total_steps - model.num_timesteps, reset_num_timesteps=False)


def total_timesteps(model: Any) -> int:
    """The step at which the current `learn` ends."""
    return int(model._total_timesteps)


def progress_remaining(model: Any) -> float:
    """The argument of the model's schedules, which falls from 1 to 0."""
    progress: float = model._current_progress_remaining
    return progress


def update_progress_remaining(model: Any, total_steps: int) -> None:
    model._update_current_progress_remaining(model.num_timesteps, total_steps)


def update_own_progress(model: Any) -> int:
    """Updates the progress towards the end of the current `learn`, and returns that step."""
    total_steps: int = model._total_timesteps
    model._update_current_progress_remaining(model.num_timesteps, total_steps)
    return total_steps


def last_obs(model: Any) -> Any:
    """The observations on which the model acts next."""
    return model._last_obs


def set_last_obs(model: Any, observations: Any) -> None:
    model._last_obs = observations


def last_original_obs(model: Any) -> Any:
    """Returns `last_obs` as it was before it was standardised, which a replay buffer stores."""
    return model._last_original_obs


def set_last_original_obs(model: Any, observations: Any) -> None:
    model._last_original_obs = observations


def move_on(model: Any, observations: Any) -> Any:
    """Replaces the last observations as storing an unscaled transition does, and returns them."""
    last = model._last_original_obs = model._last_obs
    model._last_obs = observations
    return last


def last_episode_starts(model: Any) -> np.ndarray:
    """For each env, whether the model's last observation is the first of an episode."""
    starts: np.ndarray = model._last_episode_starts
    return starts


def set_last_episode_starts(model: Any, dones: np.ndarray) -> None:
    model._last_episode_starts = dones


def update_info_buffer(model: Any, infos: list[dict[str, Any]], dones: np.ndarray) -> None:
    model._update_info_buffer(infos, dones)


def reset_envs(model: Any) -> None:
    """Starts new episodes, as `learn` does at its start."""
    model._last_obs = model.env.reset()
    model._last_episode_starts = np.ones(model.n_envs, bool)
    if model._vec_normalize_env is not None:
        model._last_original_obs = model._vec_normalize_env.get_original_obs()
    if model.action_noise is not None:
        model.action_noise.reset()


def store_transition(model: Any, actions: np.ndarray, *results: Any) -> None:
    """Adds a step to the replay buffer, and moves `last_obs` on. `results` are the envs'."""
    model._store_transition(model.replay_buffer, actions, *results)


def set_vec_normalize_env(model: Any, normalizer: Any) -> None:
    """Sets what `get_vec_normalize_env` returns, through which the replay buffer scales."""
    model._vec_normalize_env = normalizer


def likeliest_actions(policy: Any, observations: Any, **arguments: Any) -> Any:
    """The part of `predict` that works on tensors. A recurrent policy also returns its state."""
    return policy._predict(observations, deterministic=True, **arguments)


def on_step_of(callback: Any) -> Callable[[], bool]:
    """The method that a callback's class has for each step."""
    method: Callable[[], bool] = callback._on_step
    return method


def noise_mean_and_std(noise: Any) -> tuple[np.ndarray, np.ndarray]:
    return noise._mu, noise._sigma


def optimizers(model: Any) -> Iterator[tuple[str, torch.optim.Optimizer]]:
    """The model's optimizers, each with its name in a saved zip."""
    for name in model._get_torch_save_params()[0]:
        if isinstance(part := attrgetter(name)(model), torch.optim.Optimizer):
            yield name, part


def weights_beside_policy(model: Any) -> Iterator[tuple[str, torch.nn.Module | torch.Tensor]]:
    """The other modules and lone tensors that the model saves, each with its name in the zip."""
    for name in chain(*model._get_torch_save_params()):
        # A fixed entropy coefficient is a setting, though a learnt one is a weight.
        if name not in ("policy", "ent_coef_tensor"):
            part = attrgetter(name)(model)
            if isinstance(part, torch.nn.Module | torch.Tensor):
                yield name, part


def last_lstm_states(model: Any) -> Any:
    """The memory of a recurrent model's envs, as their last step left it."""
    return model._last_lstm_states


def set_last_lstm_states(model: Any, states: Any) -> None:
    model._last_lstm_states = states


def replacing_methods(
    model: Any, methods: Mapping[str, Callable[..., Any]]
) -> AbstractContextManager[None]:
    """Replaces methods of one model, and keeps the replacements out of what it saves.

    `save` pickles the model's attributes, and its zip must load where agentctl is absent.
    """
    replacements, excluded = dict(methods), model._excluded_save_params
    replacements["_excluded_save_params"] = lambda: [*excluded(), *replacements, "__getstate__"]
    return replacing_attributes(model, replacements)


@contextmanager
def replacing_attributes(owner: Any, replacements: Mapping[str, Any]) -> Iterator[None]:
    """Gives one object these attributes meanwhile, but not its pickles and copies."""
    attributes, get_state = vars(owner), owner.__getstate__

    def without_ours(state: dict[str, Any]) -> dict[str, Any]:
        # One that somebody else has replaced again is theirs.
        for name in [name for name, value in ours.items() if state.get(name) is value]:
            del state[name]
            state |= {name: originals[name]} if name in originals else {}
        return state

    # Both pickle and copy ask the instance for this, and not its class.
    ours = {**replacements, "__getstate__": lambda: without_ours(dict(get_state()))}
    originals = {name: attributes[name] for name in ours.keys() & attributes.keys()}
    attributes.update(ours)
    try:
        yield
    finally:
        without_ours(attributes)


@contextmanager
def optimizers_without_compiler() -> Iterator[None]:
    """Lets optimizers be built, saved and loaded without importing torch's compiler.

    Three of their methods import it only to opt out of it, which takes 1.5 s. The patch holds for
    the whole process, so keep it to one short call, in which no env or connector runs.
    """
    base = torch.optim.Optimizer
    methods = {
        name: vars(base)[name] for name in ("add_param_group", "state_dict", "load_state_dict")
    }
    guarded = {name: method for name, method in methods.items() if hasattr(method, "__wrapped__")}
    for name, method in guarded.items():
        setattr(base, name, method.__wrapped__)
    try:
        yield
    finally:
        for name, method in guarded.items():
            setattr(base, name, method)


@contextmanager
def onnx_without_logging() -> Iterator[None]:
    """Keeps torch's tracer from printing a whole graph where it fails, even if not `verbose`."""
    compiled: Any = torch._C
    if not hasattr(compiled, "_jit_onnx_log"):
        # A torch without it exports all the same, and may say more about a failure.
        yield
        return
    log, compiled._jit_onnx_log = compiled._jit_onnx_log, lambda *parts: None
    try:
        yield
    finally:
        compiled._jit_onnx_log = log


@contextmanager
def large_layers_unfilled() -> Iterator[None]:
    """Leaves the weights of large layers as they were allocated, which takes no time or memory.

    It is for a network that is only looked at, or is loaded next. The patch holds for the whole
    process, so keep it to one short call, in which no env or connector runs.
    """
    orthogonal = torch.nn.init.orthogonal_

    # Unlike the other initialisers, it is no function that a mode gets to see.
    def orthogonal_if_small(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        return tensor if _is_large_layer(tensor) else orthogonal(tensor, *args, **kwargs)

    torch.nn.init.orthogonal_ = orthogonal_if_small
    try:
        with _SkippingFills():
            yield
    finally:
        torch.nn.init.orthogonal_ = orthogonal


class _SkippingFills(TorchFunctionMode):
    # The last is how a target network gets its weights.
    FILLS = (torch.nn.init.kaiming_uniform_, torch.nn.init.uniform_, torch.Tensor.copy_)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in self.FILLS and _is_large_layer(tensor := args[0] if args else kwargs["tensor"]):
            return tensor
        return func(*args, **(kwargs or {}))


def _is_large_layer(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter) and tensor.numel() >= LARGE_LAYER
