"""The `agentctl` command: its families, and how errors become exit statuses."""

import gc
import io
import shlex
import sys
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from typing import Annotated, Any, NamedTuple

import typer

from agentctl import __version__
from agentctl.agents.errors import each_once
from agentctl.agents.user_code.deferred import (
    complete_imports,
    defer_slow_imports,
    has_imported_user_code,
)
from agentctl.cli.commands import (
    check,
    code,
    compare,
    curves,
    doctor,
    edits,
    exchange,
    experiments,
    export,
    project,
    runs,
    script,
    summarize,
    train,
)
from agentctl.cli.exits import OUT_OF_TIME
from agentctl.cli.help_pages import PlainCommand, PlainGroup, ScriptCommand
from agentctl.cli.settings import training_commands
from agentctl.config.settings import SWEEP, TUNE
from agentctl.errors import BAD_INPUT, OutOfTimeError, RecordingError
from agentctl.system.garbage import collect_rarely

_Command = Callable[..., Any]
_Commands = Mapping[str, _Command]
# Typer's own base class, or in its older versions Click's.
_ParserError: Any = next(cls for cls in typer.BadParameter.__mro__ if Exception in cls.__bases__)


class _Family(NamedTuple):
    help: str
    commands: _Commands
    # The heading of its help page that begins at a command.
    headings: Mapping[str, str] = {}


# In the order of the help page, under its headings.
_PANELS: dict[str, dict[str, _Command | _Family]] = {
    "Run": {
        "train": _Family("Train an agent.", training_commands(train.train)),
        "run": script.run,
        "eval": train.evaluate,
        "check": check.check,
        "resume": train.resume,
        "rerun": train.rerun,
        "sweep": _Family(
            "Train every combination of some settings.",
            training_commands(experiments.sweep, SWEEP["grid"]),
        ),
        "tune": _Family(
            "Search for good settings.",
            training_commands(experiments.tune, TUNE["trials"], TUNE["space"], TUNE["metric"]),
        ),
        "summarize": summarize.summarize,
    },
    "Look": {
        "runs": _Family(
            "Browse, label and delete runs.",
            {
                "list": runs.list_runs,
                "tree": runs.tree,
                "plot": curves.plot,
                "show": runs.show,
                "episodes": runs.episodes,
                "metrics": runs.metrics,
                "profile": curves.profile,
                "watch": curves.watch,
                "diff": code.diff,
                "checkout": code.checkout,
                "new": edits.new,
                "tag": edits.tag,
                "rm": edits.remove,
            },
            {"list": "Many runs", "show": "One run", "new": "Change"},
        ),
        "leaderboard": runs.leaderboard,
        "compare": compare.compare,
        "serve": exchange.serve,
    },
    "Share": {
        "export": export.export,
        "import": exchange.import_runs,
        "publish": exchange.publish,
        "pull": exchange.pull,
    },
    "Set up": {"init": project.init, "presets": project.presets, "doctor": doctor.doctor},
}
_ENTRIES = {name: (panel, entry) for panel in _PANELS for name, entry in _PANELS[panel].items()}


class _InOurOrder(PlainGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        """The commands in the order of the help page. Typer would list `train`, a family, last."""
        return [name for name in _ENTRIES if name in self.commands]


def build_app(arguments: Sequence[str] = ()) -> typer.Typer:
    """The app, with only the command that the arguments begin with, if any.

    Typer is slow to build them all.
    """

    def wanted(names: Collection[str], position: int) -> list[str]:
        return [word for word in arguments[position : position + 1] if word in names] or [*names]

    app = typer.Typer(
        cls=_InOurOrder,
        name="agentctl",
        help="Train and evaluate Stable-Baselines3 agents, and trace every reward to its run.",
        epilog="Start with: agentctl train sb3 CartPole-v1",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_global_options)
    names = wanted(_ENTRIES, 0)
    for name in names:
        panel, entry = _ENTRIES[name]
        if not isinstance(entry, _Family):
            kind = ScriptCommand if entry is script.run else PlainCommand
            app.command(name, cls=kind, rich_help_panel=panel)(entry)
            continue
        family = typer.Typer(cls=PlainGroup, help=entry.help, no_args_is_help=True)
        heading = None
        for inner in wanted(entry.commands, 1) if names == [name] else entry.commands:
            heading = entry.headings.get(inner, heading)
            family.command(inner, cls=PlainCommand, rich_help_panel=heading)(entry.commands[inner])
        app.add_typer(family, name=name, rich_help_panel=panel)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"agentctl {__version__}")
        raise typer.Exit


def _global_options(
    store: Annotated[str | None, typer.Option("--store", hidden=True)] = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str]) -> int | Callable[[], None]:
    """Returns the exit status: 0 done, 1 failed, 2 bad input, 75 out of time, 128 + N signal N.

    For `agentctl run`, it returns a function that hands the process over to the script.
    """
    try:
        with warnings.catch_warnings():
            warnings.showwarning = each_once(_show_warning)
            status = build_app(arguments)(
                list(arguments), prog_name="agentctl", standalone_mode=False
            )
    except OutOfTimeError as error:
        return _refuse(str(error), arguments, OUT_OF_TIME)
    except BAD_INPUT as error:
        return _refuse(str(error), arguments, 2)
    except RecordingError as error:
        return _refuse(str(error), arguments, 1)
    except _ParserError as error:
        # A command given without arguments has printed its help, and has no more to say.
        if not (message := error.format_message()):
            return int(error.exit_code)
        command = getattr(getattr(error, "ctx", None), "command_path", "agentctl")
        fix = _likely_meant(command, message, arguments) or f"See: {command} --help"
        return _refuse(f"{message}\n{fix}", arguments, error.exit_code)
    return status or 0


def run() -> None:
    as_python_was = ExitStack()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            as_python_was.callback(stream.reconfigure, errors=stream.errors)
            stream.reconfigure(errors="backslashreplace")
    as_python_was.callback(gc.set_threshold, *gc.get_threshold())
    collect_rarely()
    as_python_was.callback(complete_imports)
    defer_slow_imports()
    status = main(sys.argv[1:])
    if callable(status):
        as_python_was.close()
        status()
        return
    # Skipping the last collection saves a third of a second. But the user's objects may have files
    # to flush, and ALE complains of objects that were never collected.
    if not has_imported_user_code() and "ale_py" not in sys.modules:
        gc.freeze()
    sys.exit(status)


def _likely_meant(command: str, message: str, arguments: Sequence[str]) -> str | None:
    """The mended command, for the two common slips: no `sb3`, and no `--from`."""
    name = command.split()[-1]
    rest = shlex.join(arguments[list(arguments).index(name) + 1 :]) if name in arguments else ""
    if (
        message.startswith("No such command")
        and "Did you mean" not in message
        and name in ("train", "sweep", "tune")
    ):
        return f"Did you mean: {command} sb3 {rest}"
    if "extra argument" in message and name == "eval" and not rest.startswith("-"):
        return f"Did you mean: {command} --from {rest}"
    return None


def _refuse(message: str, arguments: Sequence[str], status: int) -> int:
    from agentctl.views.documents import print_json
    from agentctl.views.terminal import say

    say(message, "error", "bold red")
    if "--json" in arguments:
        print_json({"error": message})
    return status


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    from agentctl.views.terminal import say

    say(str(message), "warning", "yellow")
