"""What a run that starts from a model takes over from that model's spec."""

from collections.abc import Sequence
from typing import Any

from agentctl.agents.errors import SpecError
from agentctl.agents.specs.evaluation import EVALUATION_SEED, default_step_cap, evaluation_width
from agentctl.agents.specs.options import options_of, settings_of
from agentctl.agents.specs.other_envs import EVALUATION_KEYS
from agentctl.agents.specs.recipes import AgentRecipe, EnvRecipe
from agentctl.agents.specs.training import TrainSpec

_ONLY_FOR_NEW_WEIGHTS = ("log_std_init", "ortho_init")


def inherited_by_training(parent: TrainSpec) -> dict[str, Any]:
    """The parent's settings, less its seed and the limits that only followed from others."""
    settings = settings_of(parent)
    del settings["seed"]
    if not parent.steps:
        # A script can ask for none, and an import may not know.
        del settings["steps"]
    has_own_cap = parent.eval_max_steps != default_step_cap(parent.time_limit)
    if not (parent.other_envs.has_own_cap if len(parent.envs) > 1 else has_own_cap):
        del settings["eval_max_steps"]
    if parent.eval_n_envs == evaluation_width(parent.eval_episodes, None):
        del settings["eval_n_envs"]
    return settings


def inherited_by_fine_tuning(clone: TrainSpec) -> dict[str, Any]:
    """Returns what shapes the inputs and the network of a model that has learnt offline."""
    agent = clone.agent
    return _inputs_and_network(clone) | {"algo": agent.algo, "policy": agent.policy}


def inherited_by_offline_training(parent: TrainSpec) -> dict[str, Any]:
    """Returns what shapes a model's inputs and network, and the discount of its critic."""
    kept = _inputs_and_network(parent)
    kept["set"]["gamma"] = parent.agent.hyperparameters["gamma"]
    return kept


def _inputs_and_network(parent: TrainSpec) -> dict[str, Any]:
    settings, values = settings_of(parent), parent.agent.hyperparameters
    network = {name: values[name] for name in ("policy_kwargs", "use_sde") if name in values}
    names = [*options_of(EnvRecipe), "connectors", "info"]
    names += [key for key in EVALUATION_KEYS if settings[key]]
    return {name: settings[name] for name in names if name in settings} | {"set": network}


def inherited_by_evaluation(parent: TrainSpec, curriculum: Sequence[str] = ()) -> dict[str, Any]:
    """Returns the settings of the parent's final evaluation, after the calls of a `curriculum`."""
    settings, final = inherited_by_training(parent), parent.evaluation(EVALUATION_SEED)
    names = ("info", "engine", "eval_max_steps", "eval_n_envs")
    inherited = {name.removeprefix("eval_"): settings[name] for name in names if name in settings}
    inherited |= settings_of(final.after_curriculum(curriculum).environment)
    if opponents := [parent.scored_against] if parent.scored_against else parent.opponent_texts:
        inherited["opponents"] = opponents
    return inherited | {"seed": final.protocol.seed}


def kept_from(parent: TrainSpec) -> dict[str, Any]:
    """What goes with a model's weights, and is no option."""
    return {
        "converts_dtypes": parent.agent.converts_dtypes,
        "masked": parent.agent.masked,
        "seed_offset": parent.seed_offset,
    }


def check_overrides(parent: AgentRecipe, child: AgentRecipe) -> None:
    """Refuses overrides that loaded weights would make void."""
    before, after = parent.hyperparameters, child.hyperparameters
    void = [
        f"policy_kwargs.{name}"
        for name in _ONLY_FOR_NEW_WEIGHTS
        if before["policy_kwargs"].get(name) != after["policy_kwargs"].get(name)
    ]
    starts = [str(hyperparameters.get("ent_coef")) for hyperparameters in (before, after)]
    if starts[0] != starts[1] and all(start.startswith("auto") for start in starts):
        void.append(f"ent_coef={starts[1]}")
    if void:
        raise SpecError(
            f"{void[0]} only says how new weights begin, so it can have no effect with --from."
        )
