"""The command that writes runs, or one model, to files."""

from typing import Annotated

import typer

from agentctl.agents.specs.options import ENVIRONMENT
from agentctl.cli import options
from agentctl.cli.options import Text, option
from agentctl.cli.output import prints_sent_to_stderr
from agentctl.cli.settings import Flags, with_flags
from agentctl.config import settings
from agentctl.errors import InputError
from agentctl.exchange.formats.table import WRITABLE, one_of

_MODEL_FORMATS = one_of(name for name, row in WRITABLE.items() if row.holds_model)


@with_flags(settings.EVAL["env_args"], settings.EVAL["wrappers"])
def export(
    flags: Flags,
    runs: options.RunArguments,
    target: Annotated[
        str, typer.Option("--output", "-o", metavar="PATH", help="The file or folder to write.")
    ],
    format_name: Annotated[
        Text,
        option(
            "--format",
            "NAME",
            f"{one_of(WRITABLE)}. A PATH.zip is a bundle, and a PATH.onnx is onnx.",
        ),
    ] = None,
    no_weights: options.NoWeights = False,
    no_code: options.NoCode = False,
    with_state: options.WithState = False,
    with_flagged_code: options.WithFlaggedCode = False,
    checkpoint: Annotated[
        Text, option("--checkpoint", "WHICH", "Of a model: final, best, latest or a step.")
    ] = None,
    agent: Annotated[
        Text, option("--agent", "NAME", "Of several agents: the one, or the policy, to export.")
    ] = None,
    code: options.Code = None,
    trust: options.Trust = False,
    env: Annotated[
        Text, option("--env", "ENV", "For a model, in place of its own.", ENVIRONMENT)
    ] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Write runs for a colleague or another tool, or a model to use without agentctl.

    agentctl export first -o first.zip
    agentctl export first -o policy.onnx
    """
    from agentctl.exchange.exports import choose_format, export_to
    from agentctl.exchange.model_exports import ModelRequest, export_model
    from agentctl.runs.references import find_run
    from agentctl.runs.workspace import open_workspace
    from agentctl.store.types import Parts
    from agentctl.views.reports import model_export, transfers

    chosen = choose_format(format_name, target)
    request = ModelRequest(checkpoint=checkpoint, code=code, env=env, flags=flags, agent=agent)
    if chosen.holds_model:
        if no_weights:
            raise InputError(f"--format {chosen.name} is a model's weights. Drop --no-weights.")
        with open_workspace(store, trust=trust) as workspace, prints_sent_to_stderr(as_json):
            exported = export_model(workspace, runs, chosen, target, request)
        model_export.print_model_export(exported, as_json)
        return
    if request.given:
        raise InputError(f"{request.given[0]} is for --format {_MODEL_FORMATS}, not {chosen.name}.")
    with open_workspace(store) as workspace, prints_sent_to_stderr(as_json):
        result = export_to(
            workspace.store,
            [find_run(workspace.store, name) for name in runs],
            chosen,
            target,
            Parts(not no_weights, not no_code, with_state, with_flagged_code),
            workspace.config.code,
        )
    transfers.print_export(result, as_json)
