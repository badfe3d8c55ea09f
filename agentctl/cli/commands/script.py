"""The command that runs a plain SB3 script: run."""

from collections.abc import Callable
from typing import Annotated

import typer

from agentctl.agents.specs.options import MACHINE
from agentctl.cli import options
from agentctl.cli.options import option, switch


def run(
    script: Annotated[
        str, typer.Argument(metavar="SCRIPT", help="A Python file, or with -m a module.")
    ],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="ARGS", help="All that follows the script is passed on to it."),
    ] = None,
    is_module: Annotated[bool, switch("-m", "Run a module, as python -m does.")] = False,
    engine: Annotated[
        str, option("--engine", "NAME", "auto, fast, or stock for SB3's own code.", MACHINE)
    ] = "auto",
    name: options.Name = None,
    tags: options.Tags = None,
    outer: options.Outer = None,
    store: options.Store = None,
) -> Callable[[], None]:
    """Run your own SB3 script unchanged: fast, and recorded.

    agentctl run train.py --its --own --flags
    agentctl run --name zoo -m rl_zoo3.train --algo ppo --env CartPole-v1
    """
    from agentctl.runs.labels import make_labels, parse_tags
    from agentctl.runs.scripts.outer_run import OuterRun, plan_script, script_facts
    from agentctl.runs.workspace import open_workspace

    with open_workspace(store) as workspace:
        spec = plan_script(workspace, script, arguments or (), engine, is_module=is_module)
        labels = make_labels(workspace.store, name, parse_tags(tags), outer)
        workspace.store.create()
    # The script starts once the parser is off the stack, which would catch its exceptions.
    return OuterRun(
        workspace.store.folder, workspace.config.code, spec, script_facts(spec, labels)
    ).run
