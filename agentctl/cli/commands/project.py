"""The commands that need no store: init and presets."""

from pathlib import Path
from typing import Annotated

import typer

from agentctl.cli import options
from agentctl.cli.options import option, output_format, switch
from agentctl.errors import InputError


def init(
    force: Annotated[bool, switch("--force", "Replace an agentctl.toml that is here.")] = False,
    as_json: options.Json = False,
) -> None:
    """Write a commented agentctl.toml in this folder.

    agentctl init
    """
    from agentctl.config.file import Config, default_store, find_config, write_template
    from agentctl.views.documents import print_json
    from agentctl.views.terminal import note

    used = default_store(Config() if force else find_config(Path.cwd()))
    file = write_template(Path.cwd(), overwrite=force)
    if used.is_dir() and used.parent != file.parent:
        note(
            f"This folder now has a store of its own. To keep using the runs in {used}, "
            "set [store] path to that folder."
        )
    if as_json:
        print_json({"path": str(file)})
    else:
        print(f"Wrote {file.name}. Next: agentctl train sb3 CartPole-v1")


def presets(
    env: Annotated[
        str | None, typer.Argument(metavar="ENV", help="Show this env's settings in full.")
    ] = None,
    algo: Annotated[str | None, option("--algo", "NAME", "Only this algorithm.")] = None,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """List the built-in tuned settings.

    agentctl presets CartPole-v1
    """
    from agentctl.agents.errors import did_you_mean
    from agentctl.agents.specs.algorithms import ALGORITHMS, algorithm_name
    from agentctl.agents.specs.presets import all_presets, find_preset
    from agentctl.views import documents
    from agentctl.views.runs import plans

    output = output_format(as_json, as_csv)
    algos = [algorithm_name(algo)] if algo else list(ALGORITHMS)
    found = [(env_id, p) for p in all_presets() if p.algo in algos for env_id in p.envs]
    if env:
        names = [env_id for env_id, _ in found]
        found = [(env, preset) for name in algos if (preset := find_preset(env, name))]
        if all(preset.envs == ("*",) for _, preset in found):
            hint = did_you_mean(env, names, "It trains with SB3's defaults.")
            raise InputError(f"There is no tuned preset for {env!r}.{hint}")
    if output == "json":
        documents.print_json(plans.preset_rows(found))
    elif output == "csv":
        documents.print_csv(plans.PRESET_CSV_COLUMNS, plans.preset_rows(found))
    else:
        plans.print_presets(found, in_full=bool(env))
