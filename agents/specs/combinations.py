"""The features that cannot be used together, each pair with its reason.

The refusals come from this table, and so does the one in docs/combinations.md.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from agentctl.agents.errors import SpecError
from agentctl.agents.specs import runners
from agentctl.agents.specs.algorithms import ALGORITHMS
from agentctl.agents.specs.env_engines import COMPILED
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.offline import OfflineSpec
from agentctl.agents.specs.training import Spec, TrainSpec


class Feature(NamedTuple):
    """Something that a request can ask for. Its test sees only specs of the class `of`."""

    name: str
    is_used: Callable[[Any], object]
    of: type | tuple[type, ...] = TrainSpec


def _setting(key: str) -> Feature:
    return Feature(f"--set {key}", lambda spec: spec.agent.hyperparameters.get(key))


def _counts_episodes(spec: TrainSpec) -> bool:
    frequency = spec.agent.hyperparameters.get("train_freq")
    return isinstance(frequency, list | tuple) and "episode" in frequency


def _is_stock_only(spec: TrainSpec) -> bool:
    return not ALGORITHMS[spec.agent.algo].is_fast


_ANY = (TrainSpec, EvalSpec)
SEVERAL_AGENTS = Feature("an env with several agents", lambda spec: spec.environment.agents, _ANY)
BATCH = Feature("a batch of envs", lambda spec: spec.environment.batch, _ANY)
WRAPPER = Feature("--wrapper", lambda spec: spec.environment.wrappers, _ANY)
OFFLINE = Feature("offline training", bool, OfflineSpec)
RUNNERS = Feature("--env-runners", lambda spec: spec.env_runners)
OVERLAP = Feature("--overlap", lambda spec: spec.overlap)
BY_ROLLOUT = Feature(
    "--normalize-every rollout", lambda spec: spec.normalize_every == runners.EACH_ROLLOUT
)
SUBPROCESS = Feature("--subprocess", lambda spec: spec.subprocess)
STOCK = Feature("--engine stock", lambda spec: spec.engine == "stock")
COMPILED_ENV = Feature("--env-engine compiled", lambda spec: spec.env_engine == COMPILED)
CALLBACK = Feature("--callback", lambda spec: spec.callbacks)
PRIORITIZED = Feature("--replay prioritized", lambda spec: spec.replay)
ON_POLICY = Feature(
    "an on-policy algorithm", lambda spec: not ALGORITHMS[spec.agent.algo].off_policy
)
OFF_POLICY = Feature("an off-policy algorithm", lambda spec: ALGORITHMS[spec.agent.algo].off_policy)
STOCK_ONLY = Feature("an algorithm that the fast engine lacks", _is_stock_only)
SUBCLASS = Feature("a subclass of an algorithm", lambda spec: spec.agent.algo_class)
BUFFER_CLASS, SMALL_BUFFER = _setting("replay_buffer_class"), _setting("optimize_memory_usage")
BY_EPISODE = Feature("a train_freq in episodes", _counts_episodes)
EVAL_RUNNERS = Feature("eval --env-runners", lambda spec: spec.env_runners, EvalSpec)
TRAINING = Feature("training", bool)
# Only the env itself shows that, so planning refuses it once it has made one.
NORMALIZING_ENV = Feature("the wrapper NormalizeObservation", lambda _: False)
# Only the baseline's signature shows that.
TAKES_ENV = Feature("a baseline that takes env", lambda _: False)
GREEDY = Feature("--baseline greedy", lambda spec: spec.baseline == "greedy", EvalSpec)
# What an evaluation writes is no part of its spec.
OUTPUTS = {
    name: Feature(f"--{name}", lambda _: False, EvalSpec) for name in ("dataset", "trace", "video")
}
MANY_EVALUATIONS = Feature("many evaluations in one command", lambda _: False, EvalSpec)

_STEPS_ITSELF = "a batch steps all of its copies itself"
_ONLY_FAST = "SB3's own code waits for each step, and acts with the newest weights"
_ONE_AGENT = "SB3's own code trains one agent"
_OWN_ROWS = "an agent's transitions come at its own turns, and not at every step of every env"
_ONE_IN_A_DATASET = "a Minari dataset holds one agent's episodes"
_EACH_STEP = "the statistics are updated at every step there, also with runners"
_NO_WEIGHTS = "only the losses of SB3's own algorithms can be weighed"

# With each pair: why, and what to do if that is not plain.
CONFLICTS: dict[tuple[Feature, Feature], str] = {
    (RUNNERS, SUBPROCESS): "both put envs in other processes. Drop --subprocess",
    (OVERLAP, SUBPROCESS): "only runners step on during an update. Use --env-runners",
    (BY_ROLLOUT, SUBPROCESS): "it samples as runners do. Use --env-runners",
    **{
        (flag, feature): f"{_ONLY_FAST}. --subprocess steps envs in processes"
        for flag in (RUNNERS, OVERLAP, BY_ROLLOUT)
        for feature in (STOCK, STOCK_ONLY, SUBCLASS)
    },
    **{
        (flag, BATCH): _STEPS_ITSELF
        for flag in (RUNNERS, OVERLAP, BY_ROLLOUT, SUBPROCESS, EVAL_RUNNERS)
    },
    (COMPILED_ENV, BATCH): _STEPS_ITSELF,
    (COMPILED_ENV, SEVERAL_AGENTS): "only the step of a Gymnasium env is compiled",
    (WRAPPER, BATCH): "it wraps one env. Wrap the batch where you make it, or use --connector",
    (NORMALIZING_ENV, TRAINING): (
        "no checkpoint can hold its statistics, so the model could not be scored. Take it out of "
        "the env, and add --connector normalize"
    ),
    (OVERLAP, BY_EPISODE): "it spreads each update over a known number of steps",
    (BY_ROLLOUT, OFF_POLICY): _EACH_STEP,
    (BY_ROLLOUT, SEVERAL_AGENTS): _EACH_STEP,
    (OVERLAP, SEVERAL_AGENTS): (
        "runners hold only their envs, and so have to wait while the policies learn"
    ),
    (SUBPROCESS, SEVERAL_AGENTS): "SB3's workers step one agent. Use --env-runners",
    **{(feature, SEVERAL_AGENTS): _ONE_AGENT for feature in (STOCK, STOCK_ONLY, SUBCLASS)},
    (CALLBACK, SEVERAL_AGENTS): "SB3's callbacks expect one model and its envs",
    **{(feature, SEVERAL_AGENTS): _OWN_ROWS for feature in (BUFFER_CLASS, SMALL_BUFFER)},
    (BY_EPISODE, SEVERAL_AGENTS): "each agent may leave an episode at another step",
    (OFFLINE, SEVERAL_AGENTS): _ONE_IN_A_DATASET,
    (GREEDY, SEVERAL_AGENTS): "it asks the env for one action. Name a function of your own",
    (TAKES_ENV, BATCH): "a copy in a batch is no env of its own. Put what it needs in info",
    (OFFLINE, STOCK): "SB3 has no offline algorithm",
    (PRIORITIZED, ON_POLICY): "it has no replay buffer",
    (PRIORITIZED, SUBCLASS): _NO_WEIGHTS,
    (PRIORITIZED, SMALL_BUFFER): "a row that is drawn there may have lost its next observation",
    **{
        (output, EVAL_RUNNERS): "the command's own process writes it" for output in OUTPUTS.values()
    },
    **{
        (output, MANY_EVALUATIONS): "it holds the episodes of one. Name one run and one value"
        for output in OUTPUTS.values()
    },
    (
        OUTPUTS["dataset"],
        SEVERAL_AGENTS,
    ): f"{_ONE_IN_A_DATASET}. Use --trace",
}


def conflict(first: Feature, second: Feature) -> SpecError:
    """Returns the refusal of a pair in the table."""
    return SpecError(f"Cannot combine {first.name} with {second.name}: {CONFLICTS[first, second]}.")


def check_combination(spec: Spec, outputs: Collection[str] = ()) -> None:
    """Raises if a spec, or the `outputs` that its evaluation writes, has a pair of the table."""
    written = [OUTPUTS[name] for name in outputs if name in OUTPUTS]
    for pair in CONFLICTS:
        if all(f in written or (isinstance(spec, f.of) and f.is_used(spec)) for f in pair):
            raise conflict(*pair)
