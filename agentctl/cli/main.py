"""The `agentctl` command: its families, and how errors become exit statuses."""

import gc
import io
import re
import shlex
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer
import typer.core

from agentctl import __version__
from agentctl.cli import (
    browsing,
    comparing,
    doctoring,
    editing,
    experimenting,
    inspecting,
    project,
    running,
    sharing,
    summarizing,
)
from agentctl.errors import BAD_INPUT, RecordingError


class _InOurOrder(typer.core.TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        """Typer lists families last, but `train` is where a user starts."""
        return list(_PANELS)


_PANELS = {
    **dict.fromkeys(["train", "eval", "resume", "rerun", "sweep", "tune", "summarize"], "Run"),
    **dict.fromkeys(["runs", "leaderboard", "compare", "serve"], "Look"),
    **dict.fromkeys(["export", "import", "publish", "pull"], "Share"),
    **dict.fromkeys(["init", "presets", "doctor"], "Set up"),
}

app = typer.Typer(
    cls=_InOurOrder,
    name="agentctl",
    help="Train and evaluate Stable-Baselines3 agents, and trace every reward to its run.",
    epilog="Start with: agentctl train sb3 CartPole-v1",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
train = typer.Typer(help="Train an agent.", no_args_is_help=True)
sweep = typer.Typer(help="Train every combination of some settings.", no_args_is_help=True)
tune = typer.Typer(help="Search for good settings.", no_args_is_help=True)
runs = typer.Typer(help="Browse, label and delete runs.", no_args_is_help=True)

train.command("sb3")(running.train_sb3)
sweep.command("sb3")(experimenting.sweep_sb3)
tune.command("sb3")(experimenting.tune_sb3)
runs.command("list")(browsing.list_runs)
runs.command("show")(browsing.show)
runs.command("tree")(browsing.tree)
runs.command("episodes")(browsing.episodes)
runs.command("metrics")(browsing.metrics)
runs.command("plot")(inspecting.plot)
runs.command("profile")(inspecting.profile)
runs.command("watch")(inspecting.watch)
runs.command("new")(editing.new)
runs.command("tag")(editing.tag)
runs.command("rm")(editing.remove)
for name, family in {"train": train, "sweep": sweep, "tune": tune, "runs": runs}.items():
    app.add_typer(family, name=name, rich_help_panel=_PANELS[name])
_COMMANDS: dict[str, Callable[..., None]] = {
    "eval": running.evaluate,
    "resume": running.resume,
    "rerun": running.rerun,
    "summarize": summarizing.summarize,
    "leaderboard": browsing.leaderboard,
    "compare": comparing.compare,
    "serve": sharing.serve,
    "export": sharing.export,
    "import": sharing.import_runs,
    "publish": sharing.publish,
    "pull": sharing.pull,
    "init": project.init,
    "presets": project.presets,
    "doctor": doctoring.doctor,
}
for name, command in _COMMANDS.items():
    app.command(name, rich_help_panel=_PANELS[name])(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"agentctl {__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    store: Annotated[str | None, typer.Option("--store", hidden=True)] = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str]) -> int:
    """Returns the exit status: 0 done, 1 the run failed, 2 bad input, 128 + N after signal N."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = app(list(arguments), prog_name="agentctl", standalone_mode=False)
    except BAD_INPUT as error:
        return _refuse(str(error), arguments, 2)
    except RecordingError as error:
        return _refuse(str(error), arguments, 1)
    except typer.TyperException as error:
        # A command given without arguments has printed its help, and has no more to say.
        if not (message := error.format_message()):
            return error.exit_code
        command = getattr(getattr(error, "ctx", None), "command_path", "agentctl")
        fix = _likely_meant(command, message, arguments) or f"See: {command} --help"
        return _refuse(f"{message}\n{fix}", arguments, error.exit_code)
    return status or 0


def run() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Imports make a great many objects and no garbage. Collecting less often starts us sooner.
    gc.set_threshold(300_000)
    status = main(sys.argv[1:])
    if "gymnasium" in sys.modules:
        # An env's C library may complain at exit about objects that were never collected.
        gc.collect()
    gc.freeze()
    sys.exit(status)


def _likely_meant(command: str, message: str, arguments: Sequence[str]) -> str | None:
    """The two slips that everyone makes once: no `sb3`, and no `--from`."""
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

    # Gymnasium colours its warnings itself.
    say(re.sub(r"\x1b\[[\d;]*m|WARN: ", "", str(message)), "warning", "yellow")
