"""What would run: a resolved spec with the source of each value, and the presets."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.text import Text

from agentctl.agents.specs.env_engines import described
from agentctl.agents.specs.literals import parse_count
from agentctl.agents.specs.options import settings_of
from agentctl.agents.specs.presets import Preset
from agentctl.agents.specs.recipes import Placement
from agentctl.agents.specs.training import TrainSpec
from agentctl.secrets.withholding import withheld
from agentctl.views import formats
from agentctl.views.tables import Column, print_table
from agentctl.views.terminal import stdout, visible

PRESET_CSV_COLUMNS = ("env", "algo", "steps", "n_envs", "settings")
CREDIT = "Those with a * are agentctl's own. The rest are RL Baselines3 Zoo's (MIT licence)."
_UNSET_SOURCES = {"seed": "drawn at random", "policy": "chosen from the observations"}


def plan_document(
    spec: TrainSpec, sources: Mapping[str, str], placement: Placement
) -> dict[str, Any]:
    every_source = {key: source for key, _, source in _explained(spec, sources)}
    return {"spec": withheld(spec.to_json()), "sources": every_source, **placement.as_dict()}


def print_plan(
    spec: TrainSpec, sources: Mapping[str, str], placement: Placement, env_facts: Mapping[str, Any]
) -> None:
    """Prints the settings, and what `auto` has come to. `env_facts` are the env engine's."""
    rows, chosen = [], {**placement.as_dict(), **env_facts}
    for key, value, source in _explained(spec, sources):
        text = ", ".join(value) or "none" if isinstance(value, list) and "." not in key else None
        text = text or formats.setting(value)
        if value == "auto" and key in chosen:
            text = f"auto: {chosen[key]}"
        style = "dim" if source.endswith("default") else ""
        rows.append([Text(visible(cell), style) for cell in (key, text, source)])
    console = stdout()
    headers = {"setting": 20, "value": 24, "from": 20}
    columns = [Column(name, shrink_to=width, fold=True) for name, width in headers.items()]
    print_table(console, columns, rows)
    if placement.engine_reason:
        console.print()
        console.print(visible(f"Engine {placement.engine}: {placement.engine_reason}."))
    if env_facts.get("env_engine_reason"):
        console.print()
        console.print(visible(f"Env engine {described(env_facts, spec.steps)}."))
    console.print("\nThis was a dry run. Nothing was recorded.")


def preset_rows(presets: Sequence[tuple[str, Preset]]) -> list[dict[str, Any]]:
    return [
        {
            "env": env,
            "algo": preset.algo,
            "steps": parse_count(preset.settings["steps"]) if "steps" in preset.settings else None,
            "n_envs": preset.settings.get("n_envs", 1),
            "settings": dict(preset.settings),
        }
        for env, preset in presets
    ]


def print_presets(presets: Sequence[tuple[str, Preset]], *, in_full: bool) -> None:
    console = stdout()
    if in_full:
        tuned = [preset for _, preset in presets if preset.envs != ("*",)]
        rows = [[_credited(preset), _in_one_line(preset.settings)] for preset in tuned]
        print_table(console, [Column("algo"), Column("settings", shrink_to=30, fold=True)], rows)
    else:
        budgets: dict[str, list[str]] = {}
        for env, preset in presets:
            budgets.setdefault(env, []).append(
                f"{_credited(preset)}:{preset.settings.get('steps', 'any')}"
            )
        rows = [["any other" if env == "*" else env, "  ".join(budgets[env])] for env in budgets]
        columns = [Column("env"), Column("algorithm:steps", shrink_to=30, fold=True)]
        print_table(console, columns, rows)
    hint = "" if in_full else " `agentctl presets ENV` shows them."
    console.print(Text(f"\n{CREDIT}{hint}", "dim"))


def _credited(preset: Preset) -> str:
    return f"{preset.algo}*" if preset.is_own else preset.algo


def _in_one_line(settings: Mapping[str, Any]) -> str:
    flat = {**settings, **settings.get("set", {})}
    return "  ".join(f"{k}={formats.setting(v)}" for k, v in flat.items() if k != "set")


def _explained(spec: TrainSpec, sources: Mapping[str, str]) -> list[tuple[str, Any, str]]:
    settings = settings_of(spec.without_secrets())
    # The hyperparameters are the longest part, and go last.
    hyperparameters = settings["set"] = settings.pop("set")
    policy_kwargs = hyperparameters.pop("policy_kwargs")
    hyperparameters |= {f"policy_kwargs.{key}": value for key, value in policy_kwargs.items()}
    default = "SB3 default" if spec.steps_envs else "default"
    rows = [("env", spec.environment.id, sources["env"])]
    for key, value in settings.items():
        if not isinstance(value, dict):
            rows.append((key, value, sources.get(key, _UNSET_SOURCES.get(key, "default"))))
            continue
        for inner, item in value.items():
            path = f"{key}.{inner}"
            found = [v for k, v in sources.items() if k == path or k.startswith(f"{path}.")]
            rows.append((path, item, found[-1] if found else default))
    return rows
