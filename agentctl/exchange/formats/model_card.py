"""A model's README.md as Hugging Face reads it: scores, lineage, and how to load the model."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import yaml

from agentctl import __version__
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.literals import parse_call, to_json_value
from agentctl.agents.specs.offline import NO_ENV
from agentctl.agents.specs.options import settings_of
from agentctl.agents.specs.recipes import SCALING, EnvRecipe
from agentctl.agents.specs.training import TrainSpec
from agentctl.runs.references import Model
from agentctl.runs.specs import evaluation_spec
from agentctl.store.types import Run, short_id

# By this, a later export knows that it may replace the folder's files.
MARK = "<!-- Written by agentctl export. -->"
_TASK = "reinforcement-learning"
_OF_SEVERAL = "A reward is the sum over all agents that no opponent played."
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#!:@]")


def model_card(
    model: Model,
    spec: EvalSpec,
    evaluations: Sequence[Run],
    chain: Sequence[Run],
    script: str,
    part: str,
) -> str:
    """Returns the card. `part` says which of several agents' policies the folder holds, if any.

    `evaluations` are those of this checkpoint, and `chain` the trainings that led to it.
    """
    training, spec = model.spec.without_secrets(), spec.without_secrets()
    run, saved, agent = model.run, model.checkpoint, training.agent
    title = run.name or f"{training.algo_name} on {spec.environment.id}"
    # Neither a score of all agents nor their env is that of one policy.
    matter = _front_matter(title, spec, () if part else evaluations)
    matter |= {} if part else _for_import(training, spec.environment.calls)
    front = yaml.safe_dump(matter, sort_keys=False, width=10_000)
    facts = [
        ("Env", _env(spec.environment)),
        ("Algorithm", f"{training.algo_name} with {agent.policy}"),
        ("Connectors", ", ".join(agent.connectors) or "none"),
        ("Checkpoint", f"{saved.name}, step {saved.step:,}"),
        ("Steps of training in all", f"{saved.training_step_count:,}"),
        ("Run", run.id),
        ("Record", run.record_id or ""),
    ]
    if part:
        facts.insert(1, ("Holds", part))
    if run.code:
        facts.append(("Own code, not included", ", ".join(run.code)))
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", script))])
    settings = [(name, repr(value)) for name, value in settings_of(training)["set"].items()]
    sections = [
        f"---\n{front}---",
        MARK,
        f"# {_text(title)}",
        f"A Stable-Baselines3 model, exported by agentctl {__version__}.",
        _table(("Fact", "Value"), facts),
        "## Scores",
        *([_OF_SEVERAL] if part else []),
        _scores(evaluations),
        "## Use",
        "In this folder, this plays one episode and prints its return."
        + (" The other agents act at random." if part else ""),
        f"{fence}python\n{script}{fence}",
        "## Lineage",
        _lineage(chain),
        "## Hyperparameters",
        _table(("Name", "Value"), settings),
    ]
    return "\n\n".join(sections) + "\n"


def _front_matter(title: str, spec: EvalSpec, evaluations: Sequence[Run]) -> dict[str, Any]:
    env = spec.environment
    # Only a score in the env as the card describes it may stand under that env's name.
    comparable = [
        run
        for run in evaluations
        if (scored := evaluation_spec(run)) and _env(scored.environment) == _env(env)
    ]
    metrics = [
        {"type": "mean_reward", "value": _reward(run), "name": "mean_reward", "verified": False}
        for run in comparable[:1]
    ]
    result = {
        "task": {"type": _TASK, "name": _TASK},
        "dataset": {"name": env.id, "type": env.id},
        "metrics": metrics,
    }
    return {
        "library_name": "stable-baselines3",
        "tags": [env.id, "deep-reinforcement-learning", _TASK, "stable-baselines3"],
        "model-index": [{"name": title, "results": [result]}],
    }


def _for_import(training: TrainSpec, calls: Sequence[str]) -> dict[str, Any]:
    """The envs of the training and its scores, of which Hugging Face's keys only give the id.

    `calls` are those of the final evaluation, and so include a curriculum's.
    """
    env, others = training.environment, training.other_envs
    own = {
        "env": env.id,
        "env_args": to_json_value(env.args),
        "wrappers": list(training.shared_wrappers),
    }
    # Those that scale come back with their statistics, from vecnormalize.pkl.
    connectors = [
        text for text in training.agent.connectors if parse_call(text).name not in SCALING
    ]
    optional = {
        "connectors": connectors,
        "env_calls": list(calls),
        "eval_env_args": to_json_value(others.eval_env_args),
        "eval_wrappers": list(others.eval_wrappers),
        "test_env_args": to_json_value(others.test_env_args),
    }
    own |= {key: value for key, value in optional.items() if value}
    return {} if env.id == NO_ENV else {"agentctl": own}


def _scores(evaluations: Sequence[Run]) -> str:
    if not evaluations:
        return "This checkpoint has no evaluation."
    rows = []
    for run in evaluations:
        how = ["", "", run.env or ""]
        if spec := evaluation_spec(run):
            actions = "deterministic" if spec.protocol.deterministic else "sampled"
            how = [str(spec.protocol.seed), actions, _env(spec.environment)]
            how[2] += f", against {', '.join(map(str, spec.opponents))}" if spec.opponents else ""
        episodes = f"{run.metrics.get('episode_count', 0):,.0f}"
        rows.append((_reward(run), episodes, *how, run.short_id))
    return _table(("Mean reward", "Episodes", "First seed", "Actions", "Env", "Evaluation"), rows)


def _lineage(chain: Sequence[Run]) -> str:
    rows = []
    for run in chain:
        start = "new weights"
        if parent := run.model_input_run or run.absent_model_input_run:
            start = "@".join(filter(None, [short_id(parent), run.input_checkpoint]))
        elif run.source:
            start = f"an import ({run.source.get('format')})"
        steps = f"{run.metrics['step_count']:,.0f}" if "step_count" in run.metrics else ""
        seed = "" if run.seed is None else str(run.seed)
        rows.append((run.short_id, run.name or "", start, run.env or "", seed, steps))
    return _table(("Run", "Name", "Started from", "Env", "Seed", "Own steps"), rows)


def _reward(run: Run) -> str:
    """Returns the run's reward as text that Hugging Face's leaderboard of agents parses."""
    mean, deviation = (run.metrics.get(key, float("nan")) for key in ("mean_reward", "std_reward"))
    return f"{mean:.2f} +/- {deviation:.2f}"


def _env(recipe: EnvRecipe) -> str:
    extras = [*(f"{key}={value!r}" for key, value in recipe.args.items()), *recipe.wrappers]
    extras += recipe.calls
    return f"{recipe.id} ({', '.join(extras)})" if extras else recipe.id


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *([_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    line = "".join(letter if letter.isprintable() else " " for letter in text)
    # Inside a word, an underscore means nothing, and names are easier to read without a backslash.
    return re.sub(r"(?<=[^\W_])\\_(?=[^\W_])", "_", _MARKUP.sub(r"\\\g<0>", line))
