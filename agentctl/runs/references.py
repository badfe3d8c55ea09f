"""Turns what a user typed for RUN into a run: an id prefix, a name, `last` or `best:ENV`."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Protocol

from agentctl.agents.errors import did_you_mean
from agentctl.agents.jobs.kinds import parse_training
from agentctl.agents.specs.evaluation import SEED_OFFSET_STEP, TEST, TUNING_SEED
from agentctl.agents.specs.recipes import ModelInput
from agentctl.agents.specs.training import Spec, TrainSpec
from agentctl.errors import InputError, UnknownRunError
from agentctl.runs.code_versions import superseded_by
from agentctl.runs.specs import OF_SCRIPT, evaluation_spec, group_spec, is_resume, script_spec
from agentctl.store.db.connection import Store
from agentctl.store.read import queries
from agentctl.store.read.leaderboards import leaderboards
from agentctl.store.read.lineage import resumption, runs_inside
from agentctl.store.types import Board, Checkpoint, Run, short_id

FIRST_COMMAND = "agentctl train sb3 CartPole-v1"
_CANDIDATES_SHOWN = 5


class _HasId(Protocol):
    @property
    def id(self) -> str: ...


RunName = str | _HasId


@dataclass(frozen=True)
class Model:
    """A checkpoint of a learn run. `choice` tells the user how it was picked."""

    run: Run
    checkpoint: Checkpoint
    choice: str

    @classmethod
    def to_resume(cls, run: Run) -> "Model | None":
        # A process can die between saving its final weights and saying so.
        newest = run.checkpoint("final") or run.checkpoint("latest")
        if newest is None:
            return None
        return cls(run, newest, f"Resuming {run.short_id} from step {newest.step:,}.")

    @property
    def spec(self) -> TrainSpec:
        return parse_training(self.run.spec)

    def curriculum(self) -> tuple[str, ...]:
        """Returns the calls that make of the run's env the task where its callbacks left off."""
        spec = self.spec
        # Whoever has named a test env is scored on just that.
        if not spec.follows_curriculum or spec.other_envs.test:
            return ()
        from agentctl.agents.sb3.checkpoints import SavedCheckpoint

        last = self.run.checkpoint("final") or self.run.checkpoint("latest") or self.checkpoint
        return SavedCheckpoint.open(last.path, last.sha256).curriculum()

    @property
    def pinned(self) -> ModelInput:
        saved = self.checkpoint
        return ModelInput(self.run.id, saved.name, saved.step, saved.sha256)


def find_runs(store: Store, names: Sequence[RunName]) -> list[Run]:
    """The runs in the order of their names, each once."""
    # Whole ids, as a page has them, take one query in all.
    by_id = queries.get_runs(store, [n for n in names if isinstance(n, str)], all_metrics=True)
    found = (
        by_id.get(n) if isinstance(n, str) and n in by_id else find_run(store, n) for n in names
    )
    return list({run.id: run for run in found if run}.values())


def find_run(store: Store, name: RunName, *, last_of_type: str | None = None) -> Run:
    text = name if isinstance(name, str) else name.id
    if text == "last":
        newest = _newest(store, "run")
        # An experiment can be stopped before its first learn run begins.
        is_experiment = group_spec(newest).experiment or "experiment" in newest.provenance
        if last_of_type and not (is_experiment or script_spec(newest)):
            newest = _newest(store, f"{last_of_type} run", run_type=last_of_type)
        # An imported run can be here without its experiment or its script.
        whole = newest.provenance.get("experiment") or newest.provenance.get(OF_SCRIPT, "")
        is_here = whole and queries.ids_matching(store, whole, 1)
        return queries.get_run(store, whole) if is_here else newest
    if text.startswith("best:"):
        evaluation, _ = _best_evaluation(store, text.removeprefix("best:"))
        return queries.get_run(store, evaluation.model_input_run or "")
    matches = queries.ids_matching(store, text, _CANDIDATES_SHOWN + 1) if _is_valid(text) else []
    if len(matches) == 1:
        return queries.get_run(store, matches[0])
    if matches:
        runs = list(queries.get_runs(store, matches[:_CANDIDATES_SHOWN]).values())
        listed = ", ".join(f"{run.short_id} ({run.type})" for run in runs)
        more = " and more" if len(matches) > len(runs) else ""
        raise InputError(f"{text!r} matches several runs: {listed}{more}. Name one by its id.")
    if is_path(text):
        raise UnknownRunError(
            f"{text} is a path, and no run yet. Bring it in with `agentctl import`."
        )
    names = [*queries.known_values(store, "name"), "last"]
    hint = did_you_mean(text, names, "`agentctl runs list` shows them all.")
    raise UnknownRunError(f"No run in {store.folder} matches {text!r}.{hint}")


def find_model(store: Store, name: RunName, checkpoint: str | int | None = None) -> Model:
    """The model that `--from` names. An evaluate run stands for the model that it scored."""
    text, reason = name if isinstance(name, str) else name.id, ""
    if text == "last":
        run = _newest(store, "run with a checkpoint", with_checkpoint=True)
        reason = "the newest run with a checkpoint"
    elif text.startswith("best:"):
        run, reason = _best_evaluation(store, text.removeprefix("best:"))
    else:
        run = find_run(store, text)
        if script_spec(run):
            run, reason = last_training(store, run), f"the last training of {run.short_id}"

    saved = None
    if run.type == "evaluate" and run.model_input_run:
        scored, run = run, queries.get_run(store, run.model_input_run)
        reason = reason or f"the model that {scored.short_id} scored"
        if checkpoint is None:
            saved = _checkpoint_with(run, scored.input_sha256, scored.input_checkpoint)
    run = _keeper_of(store, run, checkpoint)
    saved = saved or _pick_checkpoint(run, None if checkpoint is None else str(checkpoint))
    if checkpoint is None and saved.name == "latest":
        reason = f"the run is {run.status}, and has no final checkpoint"
    choice = f"Using {run.short_id}@{saved.name}, step {saved.step:,}"
    choice += f": {reason}." if reason else "."
    return Model(run, saved, " ".join([choice, *resumed_remarks(store, run)]))


def last_training(store: Store, run: Run) -> Run:
    """The run itself, or for a script's outer run the last learn run inside it."""
    if not script_spec(run):
        return run
    trainings = [inner for inner in runs_inside(store, run.id) if inner.type == "learn"]
    if not trainings:
        raise InputError(f"The script of run {run.short_id} has trained nothing.")
    return queries.get_run(store, trainings[-1].id)


def resumed_remarks(store: Store, run: Run) -> tuple[str, ...]:
    """Says which run took up this one's plan, since a name stays with the part that stopped."""
    resumed = resumption(store, run)
    return (f"It was resumed as {resumed.short_id}, which is {resumed.status}.",) if resumed else ()


def pinned_model(store: Store, pinned: ModelInput) -> Model:
    if not (run := queries.get_runs(store, [pinned.run]).get(pinned.run)):
        raise InputError(f"The model of run {short_id(pinned.run)} is not in this store.")
    return Model(run, _checkpoint_with(run, pinned.sha256, pinned.checkpoint), "")


def model_input_of(store: Store, spec: Spec) -> Model | None:
    return pinned_model(store, spec.model_input) if spec.model_input else None


def is_path(text: str) -> bool:
    # Unlike Path's, these do not raise for a text that cannot be a path.
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111


def _is_valid(text: str) -> bool:
    return bool(text) and text.isprintable()


def _newest(
    store: Store, what: str, *, with_checkpoint: bool = False, run_type: str | None = None
) -> Run:
    run_id = queries.newest_run_id(store, with_checkpoint=with_checkpoint, run_type=run_type)
    if run_id is None:
        raise UnknownRunError(f"There is no {what} in {store.folder} yet. Try: {FIRST_COMMAND}")
    return queries.get_run(store, run_id)


def _best_evaluation(store: Store, env: str) -> tuple[Run, str]:
    """The best model's evaluation under the env's most used protocol, and the reason in words."""
    # However the baselines rank, the best model is among one more than there are of them.
    counts = (board.ranked_count - board.model_count for board in leaderboards(store, env, 0))
    boards = [b for b in leaderboards(store, env, max(counts, default=0) + 1) if b.model_count]
    if not boards:
        others = [known for known in queries.known_values(store, "env") if known != env]
        hint = did_you_mean(env, others, "`agentctl leaderboard` shows those that have.")
        raise InputError(f"No model has a finished evaluation on {env!r}.{hint}")
    if not (boards := [board for board in boards if not _is_of_a_test_env(board)]):
        raise InputError(
            f"The scores on {env} are of a test env, and so may not pick a model. Name a run, or "
            "first evaluate the models on their validation env."
        )
    superseded = superseded_by(store, [board.example for board in boards])
    boards = [board for board in boards if board.example.id not in superseded]
    top = max(boards, key=_standing)
    tied = [
        next(seeds[0] for seeds in board.entries if seeds[0].replicate)
        for board in boards
        if _standing(board) == _standing(top)
    ]
    if absent := tied[0].absent_model_input_run:
        raise InputError(f"The best model on {env}, {short_id(absent)}, is not in this store.")
    if len({run.model_input_run for run in tied}) > 1:
        winners = ", ".join(dict.fromkeys(short_id(run.model_input_run or "") for run in tied))
        raise InputError(
            f"{env} has {len(tied)} equally used protocols, whose rewards do not compare. "
            f"Name one of their best models: {winners}."
        )
    among = f" under the most used of {len(boards)} protocols" if len(boards) > 1 else ""
    if superseded:
        among = f" with its newest code{among}"
    return tied[0], f"the best of {top.model_count} on {env}{among}"


def _is_of_a_test_env(board: Board) -> bool:
    specs = map(evaluation_spec, chain([board.example], *board.entries))
    return any(spec and spec.env_role == TEST for spec in specs)


def _standing(board: Board) -> tuple[bool, int, int, bool]:
    """Ranks a board: not for trials, by its protocol's version, its models, and a plain env."""
    spec = evaluation_spec(board.example)
    assert spec
    is_plain = not spec.environment.args and not spec.environment.wrappers
    is_for_trials = spec.protocol.seed % SEED_OFFSET_STEP == TUNING_SEED
    return not is_for_trials, spec.protocol.version, board.model_count, is_plain


def _checkpoint_with(run: Run, sha256: str | None, name: str | None) -> Checkpoint:
    """The checkpoint with this hash. Its name changes when a newer one takes it."""
    same = [saved for saved in run.checkpoints if saved.sha256 == sha256]
    if not same:
        _require_checkpoints(run)
        raise InputError(f"Run {run.short_id} no longer has the checkpoint {name} that was used.")
    return next((saved for saved in same if saved.name == name), same[0])


def _require_checkpoints(run: Run) -> None:
    if run.checkpoints:
        return
    why = f"It is {run.status}, and has saved none."
    if run.type == "group":
        why = "It is a group: name a run inside it."
    elif run.absent_checkpoints:
        why = "It came without its weights. Import or pull it again, with them."
    elif run.source:
        why = f"It was imported without a model: `agentctl runs show {run.short_id}` has more."
    elif run.absent_model_input_run:
        why = f"It scored run {short_id(run.absent_model_input_run)}, which is not in this store."
    elif OF_SCRIPT in run.provenance and run.type == "evaluate":
        why = "It scored weights that this store does not have."
    elif run.type == "evaluate":
        why = "It scored a baseline, which has no weights."
    raise InputError(f"Run {run.short_id} has no checkpoint. {why}")


def _keeper_of(store: Store, run: Run, checkpoint: str | int | None) -> Run:
    """The part of a resumed training that kept a checkpoint at this step, or else the run."""
    step, part = re.sub(r"^step-|[,_]", "", str(checkpoint)), run
    while not part.checkpoint(f"step-{step}"):
        if not (step.isdecimal() and part.model_input_run and is_resume(part)):
            return run
        part = queries.get_run(store, part.model_input_run)
    return part


def _pick_checkpoint(run: Run, wanted: str | None) -> Checkpoint:
    _require_checkpoints(run)
    step = (wanted or "").replace(",", "").replace("_", "")
    if kept := run.checkpoint(f"step-{step}"):
        return kept
    for name in [wanted] if wanted else ["final", "latest"]:
        for saved in run.checkpoints:
            if name == saved.name or step == str(saved.step):
                return saved
    available = ", ".join(f"{saved.name} (step {saved.step})" for saved in run.checkpoints)
    raise InputError(
        f"Run {run.short_id} has no checkpoint {wanted or 'final'!r}. "
        f"Pass --checkpoint with one of: {available}."
    )
