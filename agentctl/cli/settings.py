"""Makes a command's flags from the options that the specs declare."""

import inspect
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from agentctl.agents.jobs.kinds import TRAINING_KINDS
from agentctl.agents.specs.offline import OfflineSpec
from agentctl.agents.specs.options import (
    AGENT,
    ENVIRONMENT,
    EVALUATION,
    MACHINE,
    OTHER_ENVS,
    RUNNERS,
    SEVERAL_AGENTS,
    Option,
)
from agentctl.cli import options
from agentctl.cli.options import OUTPUT, RECORD, Text, Texts, option, run_option, switch
from agentctl.config import settings
from agentctl.errors import InputError

if TYPE_CHECKING:
    from agentctl.config.file import Config
    from agentctl.runs.labels import Labels
    from agentctl.runs.plans.trainings import Request
    from agentctl.store.db.connection import Store

Command = Callable[..., None]
# Each option's value as it was typed, or None, by its key.
Flags = Mapping[str, Any]
_PANELS = (
    *(None, AGENT, ENVIRONMENT, OTHER_ENVS, SEVERAL_AGENTS, EVALUATION),
    *(MACHINE, RUNNERS, RECORD, OUTPUT),
)
# The Zoo has no settings for a kind that learns from datasets.
_ZOO_CONFIG = "zoo_config"
_ENV_HELP = "Where to evaluate, or none. Default: that of --from, else the datasets'."


@dataclass(frozen=True)
class Training:
    """What `train`, `sweep` and `tune` were given."""

    kind: str
    flags: Flags
    # On the clock of `time.monotonic`, before the slow imports.
    started_at: float
    env: Annotated[Text, typer.Argument(metavar="ENV", help=settings.SWEEP["env"].help)] = None
    from_run: Annotated[
        Text, run_option("--from", "Start from this run's weights and settings.")
    ] = None
    checkpoint: options.Checkpoint = None
    code: options.Code = None
    trust: options.Trust = False
    dry_run: Annotated[
        bool, switch("--dry-run", "Show each setting and its source; record nothing.")
    ] = False
    resume: Annotated[
        bool, switch("--resume", "Start the run of that --name, or go on with it.")
    ] = False
    zoo_config: Annotated[
        Path | None, option("--zoo-config", "FILE", "Take settings from an RL Zoo file.", AGENT)
    ] = None
    ray: options.Ray = None
    name: options.Name = None
    tags: options.Tags = None
    outer: options.Outer = None
    store: options.Store = None
    as_json: options.Json = False

    def request(self) -> "Request":
        from agentctl.runs.plans.trainings import Request

        flags = {key: value for key, value in self.flags.items() if key in settings.TRAIN}
        return Request(
            self.env, flags, self.from_run, self.checkpoint, self.zoo_config, self.kind, self.code
        )

    def only(self) -> int | None:
        given = settings.flag_layer({"only": self.flags["only"]}, settings.ARRAY).values
        if given and not self.resume:
            raise InputError("With --only, tasks share a group by name. Add --name NAME --resume.")
        return given.get("only")

    def deadline(self, config: "Config") -> float:
        return config.deadline(self.flags["max_time"], self.started_at)

    def labels(self, store: "Store") -> "Labels":
        from agentctl.runs.labels import make_labels, parse_tags

        return make_labels(store, self.name, parse_tags(self.tags), self.outer, resume=self.resume)


def with_flags(*declared: Option) -> Callable[[Command], Command]:
    """Gives a command a flag for each option. It takes their values as its first argument."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**values: Any) -> None:
            command({flag.key: values.pop(flag.key) for flag in declared}, **values)

        _, *own = inspect.signature(command).parameters.values()
        return _taking(run, [*own, *map(_parameter, declared)])

    return decorate


def training_commands(command: Command, *declared: Option) -> dict[str, Command]:
    """The command for each kind of training. It takes a `Training` as its first argument.

    Its help may use the kind's `{kind}`, `{title}` and `{argument}`. `declared` are options beyond
    those of a training.
    """
    return {kind: _for_kind(command, kind, declared) for kind in TRAINING_KINDS}


def _for_kind(command: Command, kind: str, declared: tuple[Option, ...]) -> Command:
    row = TRAINING_KINDS[kind]
    spec_class = row.spec
    schema = settings.training_schema(spec_class)
    flags = [*declared, *schema.values(), *settings.POOL.values()]
    flags += [*settings.ARRAY.values(), *settings.TIME_LIMIT.values()]
    _, _, _, *shared = inspect.signature(Training).parameters.values()
    _, *own = inspect.signature(command).parameters.values()

    def run(**values: Any) -> None:
        given = {flag.key: values.pop(flag.key) for flag in flags}
        rest = {parameter.name: values.pop(parameter.name) for parameter in shared}
        command(Training(kind, given, time.monotonic(), **rest), **values)

    run.__doc__ = (command.__doc__ or "").format(kind=kind, title=row.title, argument=row.example)
    parameters = {known.name: known for known in (*map(_parameter, flags), *own, *shared)}
    if issubclass(spec_class, OfflineSpec):
        listed = schema["datasets"]
        annotations = {
            listed.key: Annotated[Texts, typer.Argument(metavar=listed.metavar, help=listed.help)],
            "env": Annotated[Text, option("--env", "ENV", _ENV_HELP, ENVIRONMENT)],
        }
        parameters |= {k: parameters[k].replace(annotation=v) for k, v in annotations.items()}
        shared = [parameter for parameter in shared if parameter.name != _ZOO_CONFIG]
        del parameters[_ZOO_CONFIG]
    return _taking(run, list(parameters.values()))


def _parameter(flag: Option) -> inspect.Parameter:
    annotation: Any
    if not flag.metavar:
        annotation = Annotated[bool | None, switch(flag.flag, flag.help, flag.panel)]
    elif flag.is_repeatable:
        help = f"{flag.help} Repeatable."
        annotation = Annotated[Texts, option(flag.flag, flag.metavar, help, flag.panel)]
    else:
        annotation = Annotated[Text, option(flag.flag, flag.metavar, flag.help, flag.panel)]
    return inspect.Parameter(
        flag.key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _taking(run: Command, parameters: list[inspect.Parameter]) -> Command:
    """Shows Typer these parameters, sorted as the headings of the help page."""

    def heading(parameter: inspect.Parameter) -> int:
        return _PANELS.index(get_args(parameter.annotation)[1].rich_help_panel)

    named = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for parameter in sorted(parameters, key=heading)
    ]
    run.__signature__ = inspect.Signature(named)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in named}
    return run
