"""The options that train, sweep and tune share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentctl.agents.specs.algorithms import ALGORITHMS
from agentctl.cli import options
from agentctl.cli.options import ENVIRONMENT, Text, Texts, option, run_option, switch
from agentctl.config import settings

if TYPE_CHECKING:
    from agentctl.runs.labels import Labels
    from agentctl.runs.plans import Request
    from agentctl.store.db.connection import Store

AGENT = "Agent"
EVALUATION = "Evaluation and checkpoints"


@dataclass(frozen=True)
class Training:
    env: Annotated[
        Text, typer.Argument(metavar="ENV", help="A registered id, module:Id or module:Class.")
    ] = None
    algo: Annotated[Text, option("--algo", "NAME", f"{', '.join(ALGORITHMS)}.", AGENT)] = None
    steps: Annotated[Text, option("--steps", "N", "How long to train, as 100000 or 100k.")] = None
    seed: Annotated[Text, option("--seed", "N", "Drawn and stored if omitted.")] = None
    seeds: Annotated[Text, option("--seeds", "N", "Several: 5 for 0 to 4, or 1,4,7 or 10-14.")] = (
        None
    )
    from_run: Annotated[
        Text, run_option("--from", "Start from this run's weights and settings.")
    ] = None
    checkpoint: options.Checkpoint = None
    trust: options.Trust = False
    dry_run: Annotated[
        bool, switch("--dry-run", "Show each setting and its source; record nothing.")
    ] = False
    hyperparameters: Annotated[
        Texts, option("--set", "K=V", "A hyperparameter, as gamma=0.98. Repeatable.", AGENT)
    ] = None
    preset: Annotated[
        Text, option("--preset", "NAME", "auto, or none for SB3's defaults.", AGENT)
    ] = None
    zoo_config: Annotated[
        Path | None, option("--zoo-config", "FILE", "Take settings from an RL Zoo file.", AGENT)
    ] = None
    policy: Annotated[
        Text, option("--policy", "NAME", "Chosen from the observations if omitted.", AGENT)
    ] = None
    connectors: Annotated[
        Texts, option("--connector", "CALL", "As normalize or 'frame_stack(4)'. Repeatable.", AGENT)
    ] = None
    env_args: options.EnvArgs = None
    wrappers: options.Wrappers = None
    n_envs: Annotated[Text, option("--n-envs", "N", "Envs to sample from.", ENVIRONMENT)] = None
    subprocess: Annotated[
        bool, switch("--subprocess", "Step each env in a process of its own.", ENVIRONMENT)
    ] = False
    eval_every: Annotated[
        Text, option("--eval-every", "N", "Steps between evaluations; 0 for none.", EVALUATION)
    ] = None
    eval_episodes: Annotated[
        Text, option("--eval-episodes", "N", "Episodes in each; 0 for no evaluation.", EVALUATION)
    ] = None
    eval_max_steps: Annotated[
        Text, option("--eval-max-steps", "N", "Cut their episodes off here.", EVALUATION)
    ] = None
    eval_n_envs: Annotated[
        Text, option("--eval-n-envs", "N", "Episodes played side by side.", EVALUATION)
    ] = None
    checkpoint_every: Annotated[
        Text, option("--checkpoint-every", "N", "Steps between saves of latest.", EVALUATION)
    ] = None
    engine: options.Engine = None
    device: options.Device = None
    threads: options.Threads = None
    jobs: options.Jobs = None
    ray: options.Ray = None
    name: options.Name = None
    tags: options.Tags = None
    outer: options.Outer = None
    store: options.Store = None
    as_json: options.Json = False

    def request(self) -> "Request":
        from agentctl.runs.plans import Request

        flags = {key: value for key, value in vars(self).items() if key in settings.TRAIN}
        flags |= {"set": self.hyperparameters, "subprocess": self.subprocess or None}
        return Request(self.env, flags, self.from_run, self.checkpoint, self.zoo_config)

    def labels(self, store: "Store") -> "Labels":
        from agentctl.runs.labels import make_labels, parse_tags

        return make_labels(store, self.name, parse_tags(self.tags), self.outer)


def with_training_options(command: Callable[..., None]) -> Callable[..., None]:
    """Typer sees each field of Training as an option, and the command gets them as one argument."""
    shared = inspect.signature(Training).parameters
    _, *own = inspect.signature(command).parameters.values()

    @wraps(command)
    def run(**values: Any) -> None:
        command(Training(**{name: values.pop(name) for name in shared}), **values)

    env, *rest = shared.values()
    parameters = [env, *own, *rest]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run
