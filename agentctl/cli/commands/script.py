"""The command that runs a plain SB3 script: run."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Annotated

import typer

from agentctl.agents.specs import env_engines
from agentctl.agents.specs.options import MACHINE
from agentctl.cli import options
from agentctl.cli.options import option, switch
from agentctl.cli.output import prints_sent_to_stderr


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
    env_engine: Annotated[str, option("--env-engine", "NAME", env_engines.HELP, MACHINE)] = "auto",
    name: options.Name = None,
    tags: options.Tags = None,
    outer: options.Outer = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> Callable[[], None]:
    """Run your own SB3 script unchanged: fast, and recorded.

    agentctl run train.py --its --own --flags
    agentctl run --name zoo -m rl_zoo3.train --algo ppo --env CartPole-v1
    """
    from agentctl.runs.labels import make_labels, parse_tags
    from agentctl.runs.scripts.outer_run import OuterRun, plan_script, script_facts
    from agentctl.runs.workspace import open_workspace
    from agentctl.store.write.edits import new_run_id

    with open_workspace(store) as workspace:
        spec = plan_script(
            workspace, script, arguments or (), engine, env_engine, is_module=is_module
        )
        labels = make_labels(workspace.store, name, parse_tags(tags), outer)
        workspace.store.create()
    run_id, folder = new_run_id(), workspace.store.folder
    outer_run = OuterRun(
        folder, workspace.config.code, spec, script_facts(spec, labels), run_id=run_id
    )

    redirection = ExitStack()

    def conclude() -> None:
        from agentctl.analysis.checks.recorded import recorded_findings
        from agentctl.store.read.queries import get_run
        from agentctl.views import documents, terminal
        from agentctl.views.reports import check

        redirection.close()
        with open_workspace(folder) as workspace:
            own = get_run(workspace.store, run_id)
            findings = recorded_findings(workspace.store, own)
        if as_json:
            documents.print_json(documents.run_document(own, findings=findings))
        else:
            # The standard output is the script's.
            check.print_after_training(terminal.stderr(), own, findings)

    def advise() -> None:
        # A script may have closed a stream or moved the store, and must end as it would without us.
        with suppress(Exception):
            conclude()

    def start() -> None:
        redirection.enter_context(prints_sent_to_stderr(as_json))
        outer_run.run(on_end=conclude if as_json else advise)

    # The script starts once the parser is off the stack, which would catch its exceptions.
    return start
