"""The commands that move runs between stores: import, publish, pull and serve."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from agentctl.agents.specs.options import AGENT, ENVIRONMENT
from agentctl.cli import options
from agentctl.cli.options import Text, Texts, option, switch
from agentctl.cli.output import prints_sent_to_stderr
from agentctl.cli.settings import Flags, with_flags
from agentctl.config import settings
from agentctl.errors import InputError
from agentctl.exchange.formats.table import READABLE, one_of

DEFAULT_PORT = 8000
MAX_UPLOAD_BYTES = "2GB"
MIN_TOKEN_LENGTH = 8
TOKEN_ENV_VAR = "AGENTCTL_TOKEN"
_PATHS = one_of(words for row in READABLE for words in row.paths)
# What a plain SB3 model's zip lacks, or can hold only as a pickle.
_OF_A_MODEL = ("env_args", "wrappers", "connectors", "algo", "policy", "set")
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}

Trust = Annotated[
    bool, switch("--trust", "Let the imported runs use any code that they name, for good.")
]
MaxSize = Annotated[
    Text, option("--max-size", "SIZE", "The most that a bundle may unpack to; 50GB if omitted.")
]
Token = Annotated[
    Text, option("--token", "TEXT", f"The server's token. {TOKEN_ENV_VAR} keeps it out of sight.")
]


@with_flags(*(settings.TRAIN[key] for key in _OF_A_MODEL))
def import_runs(
    flags: Flags,
    path: Annotated[Path, typer.Argument(metavar="PATH", help=f"{_PATHS[0].upper()}{_PATHS[1:]}.")],
    env: Annotated[
        Text, option("--env", "ENV", "The env of a plain SB3 model.", ENVIRONMENT)
    ] = None,
    vecnormalize: Annotated[
        Text,
        option(
            "--vecnormalize",
            "FILE",
            "A model's VecNormalize file, if not beside it; or none.",
            AGENT,
        ),
    ] = None,
    trust: Trust = False,
    max_size: MaxSize = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    from agentctl.exchange.imports import import_path
    from agentctl.exchange.interface import MAX_UNPACKED_BYTES, GivenSettings, ImportContext
    from agentctl.exchange.omissions import notes_on_absences
    from agentctl.runs.workspace import open_workspace
    from agentctl.store.read.queries import get_run
    from agentctl.store.types import Parts, short_id
    from agentctl.views.reports import transfers

    given = GivenSettings(env, settings.flag_layer(flags, settings.TRAIN).values, vecnormalize)
    limit = _size(max_size) if max_size else MAX_UNPACKED_BYTES
    context = ImportContext(trust, limit, given=given)
    with open_workspace(store) as workspace, prints_sent_to_stderr(as_json):
        workspace.add_user_folders()
        result = import_path(workspace.store, path.expanduser(), context)
        result.notes += notes_on_absences(workspace.store, result.imported, Parts())
        is_model = (
            len(result.imported) == 1 and get_run(workspace.store, result.imported[0]).checkpoints
        )
    transfers.print_import_result(
        result,
        "Imported",
        "here",
        as_json,
        left_out=context.left_out,
        next_command=f"eval --from {short_id(result.imported[0])}" if is_model else "runs tree",
    )
    if context.left_out:
        raise typer.Exit(1)


# A command's docstring is its help.
import_runs.__doc__ = f"""Bring in runs from {one_of(row.title for row in READABLE)}.

agentctl import first.zip
agentctl import model.zip --env CartPole-v1
"""


def publish(
    runs: options.RunArguments,
    url: Annotated[str, option("--to", "URL", "Where `agentctl serve` listens.")],
    token: Token = None,
    no_weights: options.NoWeights = False,
    no_code: options.NoCode = False,
    with_state: options.WithState = False,
    with_flagged_code: options.WithFlaggedCode = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Send runs and their ancestors to a server, as far as it lacks them.

    agentctl publish first --to http://lab:8000
    """
    from agentctl.exchange.exports import select_runs, with_code_checked
    from agentctl.exchange.registry import Registry
    from agentctl.runs.references import find_run
    from agentctl.runs.workspace import open_workspace
    from agentctl.store.types import Parts
    from agentctl.views.reports import transfers

    registry = Registry(url, _token(token))
    with open_workspace(store) as workspace:
        named = [find_run(workspace.store, name) for name in runs]
        run_ids, notes = select_runs(workspace.store, named)
        parts = Parts(not no_weights, not no_code, with_state, with_flagged_code)
        if parts.code:
            parts = with_code_checked(workspace.store, run_ids, parts, workspace.config.code)
        result, code = registry.publish(workspace.store, run_ids, parts)
    result.notes += notes
    transfers.print_import_result(result, "Published", "there", as_json, code)


def pull(
    run: Annotated[
        str, typer.Argument(metavar="ID", help="A run's id, name or record identifier there.")
    ],
    url: Annotated[str, option("--from", "URL", "Where `agentctl serve` listens.")],
    token: Token = None,
    no_weights: options.NoWeights = False,
    trust: Trust = False,
    max_size: MaxSize = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Fetch a run and its ancestors from a server, as far as they are not here.

    agentctl pull first --from http://lab:8000
    """
    from agentctl.exchange.interface import MAX_UNPACKED_BYTES, ImportContext
    from agentctl.exchange.registry import Registry
    from agentctl.runs.workspace import open_workspace
    from agentctl.views.reports import transfers

    registry = Registry(url, _token(token))
    context = ImportContext(trust, _size(max_size) if max_size else MAX_UNPACKED_BYTES)
    with open_workspace(store) as workspace:
        result = registry.pull(workspace.store, run, context, weights=not no_weights)
    transfers.print_import_result(result, "Pulled", "here", as_json)


def serve(
    port: Annotated[
        int,
        typer.Option("--port", metavar="P", min=0, max=65535, help="The port; 0 picks a free one."),
    ] = DEFAULT_PORT,
    host: Annotated[
        str, option("--host", "ADDRESS", "Where to listen. Beyond loopback needs a token.")
    ] = "127.0.0.1",
    token: Annotated[
        Text,
        option(
            "--token", "TEXT", f"Accept uploads that bring this secret. Or set {TOKEN_ENV_VAR}."
        ),
    ] = None,
    names: Annotated[
        Texts, option("--allow-host", "NAME", "Another name that clients use. Repeatable.")
    ] = None,
    max_size: Annotated[
        str, option("--max-size", "SIZE", "The largest upload.")
    ] = MAX_UPLOAD_BYTES,
    with_state: options.WithState = False,
    with_flagged_code: options.WithFlaggedCode = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Serve the store as web pages and as an API.

    agentctl serve --port 8080
    """
    from agentctl.runs.workspace import open_workspace
    from agentctl.store.types import Parts
    from agentctl.views.reports import transfers
    from agentctl.web import server
    from agentctl.web.access import Access

    token = _token(token)
    if token and len(token) < MIN_TOKEN_LENGTH:
        raise InputError(f"A token has at least {MIN_TOKEN_LENGTH} characters.")
    parts = Parts(state=with_state, flagged_code=with_flagged_code)
    access = Access(host, token, tuple(names or ()), _size(max_size), parts)
    with open_workspace(store) as workspace, server.listening(access, port) as (listener, url):
        transfers.print_address(url, workspace.store.folder, bool(token), as_json)
        if number := server.serve(workspace.store, access, listener):
            raise typer.Exit(128 + number)


def _token(given: str | None) -> str | None:
    token = (given or os.environ.get(TOKEN_ENV_VAR, "")).strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise InputError("A token has only ASCII letters, digits and punctuation.")
    return token or None


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmgt]?)b?", text.strip().lower())
    if not match:
        raise InputError(f"--max-size: expected a size such as 500MB or 2GB, not {text!r}.")
    return int(float(match[1]) * _UNITS[match[2]])
