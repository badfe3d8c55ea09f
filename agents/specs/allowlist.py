"""The names that a stranger's spec may use. Looking here imports none of them.

A name is listed only if no argument can make it read, write or run anything of the user's.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from agentctl.agents.specs.literals import parse_call
from agentctl.agents.specs.training import TABLE_SUMMARY, AgentRecipe, EnvRecipe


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
_DOORS = re.compile(r"GymV2\dEnvironment|compatibility-env", re.IGNORECASE)
_PLAIN_WORD = re.compile(r"[\w -]*")


def unlisted_names(environment: EnvRecipe, agent: AgentRecipe | None) -> list[str]:
    names = [environment.id] if ":" in environment.id or _DOORS.search(environment.id) else []
    # The table env only reads its file, and refuses one with other data than the run's.
    if environment.id != TABLE_SUMMARY:
        names += [
            f"{key}={text!r}"
            for key, text in _texts(environment.args)
            if not _PLAIN_WORD.fullmatch(text)
        ]
    for call in map(parse_call, environment.wrappers):
        short = _GYMNASIUM_MODULE.sub("", call.name)
        if not {call.name, f"gymnasium.wrappers.{short}"} & WRAPPERS:
            names.append(call.name)
    if agent:
        names += [agent.policy] if agent.policy not in POLICIES else []
        pieces = [call.name for call in map(parse_call, agent.connectors)]
        names += [name for name in pieces if name not in CONNECTORS]
        names += [
            text if key != "tensorboard_log" else f"{key}={text!r}"
            for key, text in _texts(agent.hyperparameters)
            if key.endswith(("_class", "activation_fn", "tensorboard_log"))
            if text not in CLASSES.get(key, ())
        ]
    return list(dict.fromkeys(names))


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text at any depth, with the key that it stands under."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, Mapping):
        for inner, item in value.items():
            yield from _texts(item, str(inner))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, key)
