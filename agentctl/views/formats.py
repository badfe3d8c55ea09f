"""Numbers, times and settings as short text."""

import math
import re
import shlex
import time
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from rich.text import Text

from agentctl.agents.metrics.keys import PERIODIC
from agentctl.agents.specs.evaluation import (
    CURRICULUM,
    SEED_OFFSET_STEP,
    TEST,
    TUNING_SEED,
    VALIDATION,
)
from agentctl.agents.specs.literals import parse_call
from agentctl.agents.specs.objectives import Objective
from agentctl.agents.specs.offline import NO_ENV
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.analysis.grouping.states import deciding_part, state_of
from agentctl.analysis.grouping.trials import was_pruned
from agentctl.runs.specs import evaluation_spec, offline_spec, own_updates, script_spec, spec_of
from agentctl.store.measures import SUCCESS_RATE, is_rate
from agentctl.store.types import (
    REWARD_METRICS,
    SCRIPT_METRICS,
    SCRIPT_REWARD,
    Run,
    RunFacts,
    short_id,
)

ABSENT = "–"
_ROLES = {
    VALIDATION: "on the validation env",
    TEST: "on the test env",
    CURRICULUM: "where the curriculum ended",
}
STATUS_STYLES = {
    "running": "cyan",
    "finished": "green",
    "failed": "red",
    "interrupted": "yellow",
    "lost": "magenta",
}


def number(value: float | None) -> str:
    if value is None:
        return ABSENT
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "inf" if value > 0 else "-inf"
    is_whole = value == int(value) or abs(value) >= 1000
    return f"{round(value):,}" if is_whole and abs(value) < 1e12 else f"{value:.4g}"


def reward(value: float | None, like: float | None = None) -> str:
    """A reward with as many decimals as `like` needs, so that a mean and its deviation agree."""
    if value is None or not math.isfinite(value) or abs(value) >= 1e9:
        return number(value)
    size = abs(value if like is None else like)
    if 0 < size < 0.01 and like is None:
        return f"{value:.2g}"
    return f"{value:,.{3 if 0 < size < 1 else 2 if 0 < size < 10 else 1}f}"


def rate(value: float | None) -> str:
    """A share in percent. Only none is 0%, and only all is 100%."""
    if value is None or not math.isfinite(value):
        return number(value)
    if 0 < value < 0.01 or 0.99 < value < 1:
        return f"{min(max(value, 0.001), 0.999):.1%}"
    return f"{value:.0%}"


def success_remark(success_rate: float | None) -> str:
    """What follows a reward in a line of progress. Empty for an env that reports no success."""
    return "" if success_rate is None else f", success {rate(success_rate)}"


def metric(key: str, value: float | None) -> str:
    """A value in the way that suits its metric."""
    if is_rate(key.removeprefix(PERIODIC)) or (key.endswith(SUCCESS_RATE) and "info/" not in key):
        return rate(value)
    return reward(value) if key in REWARD_METRICS else number(value)


def metric_header(key: str) -> str:
    return "success" if key == SUCCESS_RATE else key


def ranked_by(objective: Objective) -> str:
    return f"by {objective.key}, {'lowest' if objective.lower_is_better else 'highest'} first"


def plus_minus(mean: float | None, deviation: float | None) -> str:
    if mean is None or deviation is None or not math.isfinite(deviation):
        return reward(mean)
    return f"{reward(mean)} ± {reward(deviation, like=mean or deviation)}"


def mean_and_deviation(metrics: Mapping[str, float]) -> str:
    """A run's reward over its episodes, for a place that says so."""
    return plus_minus(metrics.get("mean_reward"), metrics.get("std_reward"))


def reward_over_episodes(metrics: Mapping[str, float]) -> str:
    count = metrics.get("episode_count")
    episodes = "episodes" if count is None else counted(count, "episode")
    return f"{mean_and_deviation(metrics)} over {episodes}"


def scripts_score(metrics: Mapping[str, float]) -> str:
    """What a script has last measured itself, with its episodes. Empty if it has not."""
    if SCRIPT_REWARD not in metrics:
        return ""
    mean, deviation, count = map(metrics.get, SCRIPT_METRICS)
    episodes = "" if count is None else f" over {counted(count, 'episode')}"
    return f"{plus_minus(mean, deviation)}{episodes}"


def command(run: Run) -> str:
    """What would follow `python`, for a script's outer run. Empty for any other run."""
    spec = script_spec(run)
    return shlex.join(spec.words) if spec else ""


def counted(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, hours = int(seconds // 60 % 60), int(seconds // 3600)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{int(seconds % 60):02}s"


def short_time(seconds: float) -> str:
    if seconds >= 60:
        return duration(seconds)
    size, unit = (1, "s") if seconds >= 1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "µs")
    return f"{seconds / size:.{1 if seconds / size < 100 else 0}f}{unit}"


def compact(value: float) -> str:
    """A number for an axis: 25k, 1.5M."""
    size, unit = next(
        (scale for scale in ((1e6, "M"), (1e3, "k")) if abs(value) >= scale[0]), (1, "")
    )
    return f"{value / size:.6g}{unit}" if abs(value) < 1e12 else f"{value:.3g}"


def size(byte_count: int) -> str:
    units = ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"))
    scaled = (
        f"{byte_count / factor:,.1f} {unit}" for factor, unit in units if byte_count >= factor
    )
    return next(scaled, counted(byte_count, "byte"))


def age(moment: float) -> str:
    seconds = max(time.time() - moment, 0)
    units = (("d", 86400), ("h", 3600), ("m", 60))
    return next((f"{seconds // size:.0f}{unit}" for unit, size in units if seconds >= size), "now")


def status(run: Run) -> Text:
    style = "dim" if was_pruned(run) else STATUS_STYLES.get(deciding_part(run).status, "")
    return Text(state_of(run), style)


def of_parents(count: int) -> str:
    """What is said of seeds that started from so many trainings' weights."""
    return "of one parent" if count == 1 else f"of {count} parents"


def setting(value: Any) -> str:
    """A value as it would be typed after `--set KEY=`."""
    return value if isinstance(value, str) else repr(value)


def env_recipe(run: Run) -> str:
    """The env's id, with whatever sets it apart from the plain env."""
    if (spec := spec_of(run)) is None:
        return run.env or ""
    return env_text(spec.environment, run.env)


def env_text(env: EnvRecipe, name: str | None = None) -> str:
    extras = ", ".join(_env_extras(env))
    return f"{name or env.id} ({extras})" if extras else name or env.id


def scored_on(run: Run) -> str:
    """What sets the env of a run's score apart from the plain env. Empty if nothing does."""
    spec = evaluation_spec(run.evaluation or run)
    if spec is None:
        return ""
    env = spec.environment
    has_only_calls = bool(env.calls) and not (env.args or env.wrappers)
    return "the env " * has_only_calls + ", ".join(_env_extras(env))


def trained_on(model: Run | None, evaluation: Run) -> str:
    """How the env that a model learnt in differs from that of a score. Empty if it does not."""
    trained, scored = model and spec_of(model), spec_of(evaluation)
    if not (trained and scored):
        return ""
    own, other = trained.environment, scored.environment
    if own.id != other.id:
        return "" if own.id == NO_ENV else env_text(own)
    parts = [text for text in _env_extras(own) if text not in _env_extras(other)]
    parts += [f"default {key}" for key in other.args if key not in own.args]
    parts += [f"no {_wrapper(text)}" for text in other.wrappers if text not in own.wrappers]
    if other.calls != own.calls:
        parts.append("a curriculum" if getattr(trained, "callbacks", ()) else "no calls")
    return ", ".join(parts)


def _env_extras(env: EnvRecipe) -> list[str]:
    extras = [f"{key}={setting(value)}" for key, value in env.args.items()]
    extras += map(_wrapper, env.wrappers)
    lead = "then " if extras else "after "
    for number, (text, alike) in enumerate(groupby(env.calls)):
        count = len(list(alike))
        extras.append(lead * (not number) + text + f" {count} times" * (count > 1))
    return extras


def _wrapper(text: str) -> str:
    return text.removeprefix(f"{parse_call(text).name.rpartition('.')[0]}.")


def protocol(run: Run) -> str:
    """Which episodes an evaluation played, and how. Empty for a run without a protocol."""
    if (spec := evaluation_spec(run)) is None:
        return ""
    rules = spec.protocol
    purpose = " (for tuning)" if rules.seed % SEED_OFFSET_STEP == TUNING_SEED else ""
    return (
        f"{counted(rules.episodes, 'episode')} from seed {rules.seed}{purpose}, "
        f"{'deterministic' if rules.deterministic else 'sampled'}, "
        f"at most {counted(rules.max_steps, 'step')}"
        + (f", against {opponents(run)}" if spec.opponents else "")
        + (f", {_ROLES[spec.env_role]}" if spec.env_role in _ROLES else "")
        + (", each on a fresh copy of the env" if spec.as_played_today() != spec else "")
    )


def own_training(run: Run) -> str:
    """A learn run's env steps, or an offline one's updates."""
    if (updates := own_updates(run)) is not None:
        return counted(updates, "update")
    return counted(run.metrics.get("step_count", 0), "step")


def datasets(run: RunFacts, but_of: str | None = None) -> str:
    """An offline run's, each with the run that wrote it, unless that is `but_of`."""
    spec = offline_spec(run)
    return ", ".join(
        data.name
        if data.source_run in (None, but_of)
        else f"{data.name} (of {short_id(data.source_run or '')})"
        for data in (spec.datasets if spec else ())
    )


def opponents(run: Run) -> str:
    """Whom a run played against, as `--opponent` takes them. Empty if nobody."""
    spec = spec_of(run)
    return ", ".join(map(str, spec.opponents)) if spec else ""


def model_input(run: Run) -> str:
    if run.model_input_run:
        return "@".join(filter(None, [short_id(run.model_input_run), run.input_checkpoint]))
    return _absent(run.absent_model_input_run)


def outer_run(run: Run) -> str:
    if run.outer_run:
        return short_id(run.outer_run)
    return _absent(run.absent_outer_run)


def _absent(reference: str | None) -> str:
    """A reference to a run that is not here. An id is shortened as usual, but not a path."""
    shortened = re.sub(r"^((spec:)?[0-9a-f]{8})[0-9a-f]{24,}$", r"\1", reference or "")
    return shortened and f"{shortened} (absent)"
