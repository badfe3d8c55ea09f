"""The names that a stranger's spec may use. Looking here imports none of them.

A name is listed only if no argument can make it read, write or run anything of the user's.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import fields
from typing import Any

from agentctl.agents.errors import SpecError
from agentctl.agents.specs.literals import functions_in, parse_call, parse_value
from agentctl.agents.specs.multi_agent import Opponent
from agentctl.agents.specs.offline import Dataset
from agentctl.agents.specs.options import own_options
from agentctl.agents.specs.other_envs import OtherEnvs
from agentctl.agents.specs.recipes import TABLE_SUMMARY, AgentRecipe, EnvRecipe
from agentctl.agents.specs.stored import Stored, texts_in
from agentctl.agents.specs.training import TrainSpec


def _within(module: str, names: str) -> set[str]:
    return {f"{module}.{name}" for name in names.split()}


WRAPPERS = {
    *_within(
        "gymnasium.wrappers",
        "AddWhiteNoise AtariPreprocessing ClipAction ClipReward DelayObservation DiscretizeAction "
        "DiscretizeObservation DtypeObservation FilterObservation FlattenObservation "
        "FrameStackObservation GrayscaleObservation MaxAndSkipObservation NormalizeObservation "
        "NormalizeReward ObstructView RecordEpisodeStatistics RepeatAction RescaleAction "
        "RescaleObservation ReshapeObservation ResizeObservation StickyAction "
        "TimeAwareObservation TimeLimit",
    ),
    *_within(
        "stable_baselines3.common.atari_wrappers",
        "AtariWrapper ClipRewardEnv EpisodicLifeEnv FireResetEnv MaxAndSkipEnv NoopResetEnv "
        "StickyActionEnv WarpFrame",
    ),
    "minigrid.wrappers.ImgObsWrapper",
    *_within("sb3_contrib.common.wrappers", "TimeFeatureWrapper time_feature.TimeFeatureWrapper"),
    *_within(
        "rl_zoo3.wrappers",
        "ActionNoiseWrapper ActionSmoothingWrapper DelayedRewardWrapper HistoryWrapper "
        "HistoryWrapperObsDict MaskVelocityWrapper TruncatedOnSuccessWrapper",
    ),
}
CONNECTORS = {
    *("normalize", "frame_stack", "flatten", "prev_action_reward", "time_feature"),
    *("clip_actions", "rescale_actions", "scale_reward", "clip_reward", "count_curiosity"),
}
POLICIES = {
    *(f"{kind}{lstm}Policy" for kind in ("Mlp", "Cnn", "MultiInput") for lstm in ("", "Lstm")),
    "LinearPolicy",
    "agentctl.agents.sb3.standalone.grid_cnn.GridCnnPolicy",
    "agentctl.agents.table_summary.policy.TwoActorPolicy",
}
_ACTIVATIONS = (
    "ELU GELU Hardswish Identity LeakyReLU Mish PReLU ReLU ReLU6 SELU SiLU Sigmoid Softplus "
    "Softsign Tanh"
)
_OPTIMIZERS = "Adadelta Adagrad Adam AdamW Adamax NAdam RAdam RMSprop SGD"
CLASSES = {
    "activation_fn": {
        *_ACTIVATIONS.split(),
        *(name for nn in ("nn", "th.nn", "torch.nn") for name in _within(nn, _ACTIVATIONS)),
        # As Python itself spells them.
        *_within("torch.nn.modules.activation", _ACTIVATIONS.replace("Identity", "")),
    },
    "optimizer_class": {
        "RMSpropTFLike",
        "stable_baselines3.common.sb2_compat.rmsprop_tf_like.RMSpropTFLike",
        *(name for m in ("optim", "th.optim", "torch.optim") for name in _within(m, _OPTIMIZERS)),
        *(f"torch.optim.{name.lower()}.{name}" for name in _OPTIMIZERS.split()),
    },
    "features_extractor_class": _within(
        "stable_baselines3.common.torch_layers", "CombinedExtractor FlattenExtractor NatureCNN"
    ),
    "replay_buffer_class": {
        "HerReplayBuffer",
        *_within("stable_baselines3", "HerReplayBuffer her.her_replay_buffer.HerReplayBuffer"),
        *_within("stable_baselines3.common.buffers", "DictReplayBuffer ReplayBuffer"),
    },
}
# As Python itself spells a wrapper. Under `vector`, the same names mean other classes.
_GYMNASIUM_MODULE = re.compile(
    r"^gymnasium\.wrappers\.(atari_preprocessing|common|rendering"
    r"|(stateful|transform)_(action|observation|reward))\."
)
# Registered ids that make whatever env their arguments name.
_GATEWAY_IDS = re.compile(r"GymV2\dEnvironment|compatibility-env", re.IGNORECASE)
_PLAIN_WORD = re.compile(r"[\w -]*")


def unlisted_names(*parts: Stored) -> list[str]:
    """The names in a spec, or in parts of one, that need the user's trust.

    Every field is looked at. One that has no rule below may hold only plain words, so a new field
    that names code or a file needs trust without anyone having to think of it.
    """
    return list(dict.fromkeys(name for part in parts for name in _unlisted(part)))


def _unlisted(part: Stored) -> Iterator[str]:
    options = own_options(type(part))
    for field in fields(part):
        value = getattr(part, field.name)
        rules = (_RULES.get((owner, field.name)) for owner in type(part).__mro__)
        items = value if isinstance(value, tuple) else [value]
        if parts := [item for item in items if isinstance(item, Stored)]:
            yield from unlisted_names(*parts)
            continue
        yield from _functions(value)
        if rule := next(filter(None, rules), None):
            yield from rule(part)
        elif field.name not in options or options[field.name].can_name_code:
            yield from _unplain(value, field.name)


def _functions(value: Any) -> list[str]:
    """The name in each `fn(...)`, also where it is still text that will be read later."""
    values = [value]
    for _, text in texts_in(value):
        for parse in (parse_value, parse_call) if "(" in text else ():
            with suppress(SpecError):
                values.append(parse(text))
    return [function.call.name for function in functions_in(values)]


def _unplain(value: Any, key: str = "") -> list[str]:
    return [
        f"{key}={text!r}" for key, text in texts_in(value, key) if not _PLAIN_WORD.fullmatch(text)
    ]


def _env_id(env: EnvRecipe) -> list[str]:
    return [env.id] if ":" in env.id or _GATEWAY_IDS.search(env.id) else []


def _env_args(env: EnvRecipe) -> list[str]:
    # The table env only reads its file, and refuses one with other data than the run's.
    return [] if env.id == TABLE_SUMMARY else _unplain(env.args)


def _inputs(env: EnvRecipe) -> list[str]:
    # A rerun reads these files to hash them.
    return [name for name in env.inputs if name.startswith("file ")]


def unlisted_wrappers(texts: Iterable[str]) -> list[str]:
    names = [parse_call(text).name for text in texts]
    return [
        name
        for name in names
        if not {name, f"gymnasium.wrappers.{_GYMNASIUM_MODULE.sub('', name)}"} & WRAPPERS
    ]


def _policy(agent: AgentRecipe) -> list[str]:
    return [] if agent.policy in POLICIES else [agent.policy]


def _connectors(agent: AgentRecipe) -> list[str]:
    return [call.name for call in map(parse_call, agent.connectors) if call.name not in CONNECTORS]


def _hyperparameters(agent: AgentRecipe) -> list[str]:
    return [
        text if key != "tensorboard_log" else f"{key}={text!r}"
        for key, text in texts_in(agent.hyperparameters)
        if key.endswith(("_class", "activation_fn", "tensorboard_log"))
        if text not in CLASSES.get(key, ())
    ]


def _never_run(part: Stored) -> list[str]:
    """The rule for text that is only shown or compared."""
    return []


_RULES: dict[tuple[type, str], Callable[[Any], list[str]]] = {
    (EnvRecipe, "id"): _env_id,
    (EnvRecipe, "args"): _env_args,
    (EnvRecipe, "wrappers"): lambda env: unlisted_wrappers(env.wrappers),
    # Any method of an env might write a file.
    (EnvRecipe, "calls"): lambda env: list(env.calls),
    (OtherEnvs, "train_wrappers"): lambda others: unlisted_wrappers(others.train_wrappers),
    (OtherEnvs, "eval_wrappers"): lambda others: unlisted_wrappers(others.eval_wrappers),
    (EnvRecipe, "inputs"): _inputs,
    (EnvRecipe, "facts"): _never_run,
    (AgentRecipe, "policy"): _policy,
    (AgentRecipe, "connectors"): _connectors,
    (AgentRecipe, "hyperparameters"): _hyperparameters,
    (TrainSpec, "env_gaps"): _never_run,
    (EnvRecipe, "files"): _never_run,
    (EnvRecipe, "agents"): _never_run,
    (Opponent, "agents"): _never_run,
    (Dataset, "name"): _never_run,
    (Dataset, "path"): _never_run,
}
