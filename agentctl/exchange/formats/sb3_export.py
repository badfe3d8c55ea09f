"""Writes a model as the folder that plain SB3 and Hugging Face expect, with a model card."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.errors import InputError
from agentctl.exchange.formats.model_card import MARK, model_card
from agentctl.exchange.model_exports import Written
from agentctl.runs.references import Model
from agentctl.secrets.placeholders import variables_in
from agentctl.store.db.connection import Store
from agentctl.store.read.lineage import model_chain, run_forest
from agentctl.system.files import writing_whole

if TYPE_CHECKING:
    from agentctl.agents.deploy.one_agent import OneAgent

CARD = "README.md"
FILES = (CARD, "model.zip", "vecnormalize.pkl")


def check_target(target: Path) -> None:
    try:
        if target.exists() and not target.is_dir():
            raise InputError(f"--format sb3 writes a folder, and {target} is a file.")
        present = [name for name in FILES if (target / name).exists()]
        if present and not (CARD in present and MARK.encode() in (target / CARD).read_bytes()):
            raise InputError(
                f"{target / present[0]} exists, and is not from an export. Name another folder."
            )
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}.") from None


def write(
    store: Store, model: Model, spec: EvalSpec, agent: "OneAgent | None", target: Path
) -> Written:
    from agentctl.agents.deploy.sb3_files import build_plain_files
    from agentctl.agents.sb3.checkpoints import SavedCheckpoint

    run, saved = model.run, model.checkpoint
    # Another tool's zip may need packages that are long gone, and a stranger's may hold anything.
    # One of agentctl 0.2 holds the secrets among its hyperparameters.
    keep_zip = run.is_trusted and not (run.source or variables_in(run.spec["agent"]))
    files = build_plain_files(
        spec, SavedCheckpoint.open(saved.path, saved.sha256), agent, keep_zip=keep_zip
    )
    (tree,) = run_forest(store, root_id=run.id, by="model", all_metrics=True)
    evaluations = [
        node.run
        for node in tree.children
        if (node.run.type, node.run.status) == ("evaluate", "finished")
        if node.run.input_sha256 == saved.sha256
    ]
    card = model_card(
        model, spec, evaluations, model_chain(store, run.id), files.script, str(agent or "")
    )
    contents = {CARD: card.encode(errors="backslashreplace"), **files.contents}
    for name in contents.keys() - FILES:
        _check_replaceable(target, name, contents[name])
    # No file takes its name until all are whole.
    with ExitStack() as drafts:
        for name, content in contents.items():
            drafts.enter_context(writing_whole(target / name)).write(content)
    for name in set(FILES) - contents.keys():
        (target / name).unlink(missing_ok=True)
    if not run.code:
        return Written([])
    command = f"agentctl runs checkout {run.short_id} -o FOLDER"
    return Written([f"The folder lacks the run's own code. To add it: {command}"])


def _check_replaceable(target: Path, name: str, content: bytes) -> None:
    """Raises if a module of this name is there, and may hold the user's own work."""
    file = target / name
    if file.exists() and not (file.is_file() and file.read_bytes() == content):
        raise InputError(f"{file} exists, and is not what this export would write. Move it away.")
