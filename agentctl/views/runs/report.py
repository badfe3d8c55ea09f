"""One run: the reward table that ends a command, and the full page of `runs show`."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from agentctl.agents.errors import SpecError, listed
from agentctl.agents.metrics import keys
from agentctl.agents.specs.env_calls import curriculum_in
from agentctl.agents.specs.env_engines import SHARE, described
from agentctl.agents.specs.evaluation import CURRICULUM, TEST, VALIDATION
from agentctl.agents.specs.info_keys import parse_info_key
from agentctl.agents.specs.offline import NO_ENV, OfflineSpec
from agentctl.agents.specs.options import changed_settings, settings_of
from agentctl.agents.specs.recipes import kernels_name
from agentctl.agents.user_code.inputs import MISSING
from agentctl.analysis.grouping.settings import env_inputs
from agentctl.analysis.grouping.states import deciding_part, state_of
from agentctl.exchange.formats.table import READABLE
from agentctl.runs.specs import (
    FROM_CALL,
    evaluation_spec,
    is_scripts_evaluation,
    offline_spec,
    own_updates,
    script_spec,
    spec_of,
    training_spec,
)
from agentctl.store.measures import SUCCESS_RATE, is_rate, measure_keys
from agentctl.store.types import EXIT_STATUS, SUMMARY_METRICS, Run, short_id
from agentctl.views import formats
from agentctl.views.runs import agents, origins
from agentctl.views.tables import Cell, Column, print_facts, print_table
from agentctl.views.terminal import stdout, visible, visible_lines

MAX_CHAIN_SHOWN = 6
MAX_INPUTS_SHOWN = 50
_FULL_DISK = ("No space left on device", "Disk quota exceeded", "is full. Free some space")
_SHOWN_ELSEWHERE = (
    *("env_args", "wrappers", "env_calls", "eval_env_args", "eval_wrappers", "test_env_args"),
    *("set", "info", "engine", "env_engine", "device", "threads"),
)
SOURCE_NAMES = {row.name: row.title for row in READABLE}


def print_result(run: Run, chain: Sequence[Run]) -> None:
    """Prints the summary that ends a command.

    `chain` is the run's model-input chain, ending with the run itself.
    """
    console = stdout()
    console.print(heading(run))
    _print_rewards(console, run)
    console.print()
    print_facts(console, [*_lineage_facts(run, chain), ("next", _next_command(run))])


def print_run(
    run: Run, chain: Sequence[Run], sparklines: Sequence[tuple[str, str]], resumed_as: Run | None
) -> None:
    console = stdout()
    console.print(heading(run))
    if trouble := problem(run):
        console.print(Text(visible(trouble), "red"), soft_wrap=True)
    _print_rewards(console, run)
    if sparklines:
        console.print()
        print_facts(console, sparklines)
    console.print()
    print_facts(console, run_facts(run, chain, resumed_as))
    if run.checkpoints:
        console.print()
        columns = [
            Column("checkpoint"),
            Column("step", right=True),
            Column("sha256"),
            Column("folder"),
        ]
        rows = [
            [saved.name, f"{saved.step:,}", saved.sha256[:8], saved.path.name]
            for saved in run.checkpoints
        ]
        print_table(console, columns, rows)
        where = visible(f"in {_nearby(run.checkpoints[0].path.parent)}")
        console.print(Text(where, "dim"), soft_wrap=True)
    if error := deciding_part(run).error:
        console.print()
        console.print(Text(visible_lines(error.rstrip()), "red"), soft_wrap=True)


def run_facts(run: Run, chain: Sequence[Run], resumed_as: Run | None) -> list[tuple[str, str]]:
    """All that `runs show` and a run's page say of it in words, as labels and texts."""
    absent = ", ".join(saved.name for saved in run.absent_checkpoints)
    exit_status = run.metrics.get(EXIT_STATUS) if script_spec(run) else None
    own = formats.scripts_score(run.metrics)
    reads = [name for name, digest in env_inputs(run).items() if digest != MISSING]
    return [
        ("id", run.id),
        ("record", run.record_id or ""),
        ("tags", "  ".join(f"{key}={value}" for key, value in run.tags.items())),
        ("outer run", formats.outer_run(run)),
        ("model input", formats.model_input(run)),
        ("resumed as", f"{resumed_as.short_id}, {state_of(resumed_as)}" if resumed_as else ""),
        ("script", formats.command(run)),
        ("exit status", "" if exit_status is None else formats.number(exit_status)),
        ("script's own eval", own and own + (", its last in training" * (run.type == "learn"))),
        *_lineage_facts(run, chain),
        *_setting_facts(run),
        ("code", ", ".join(run.code)),
        ("reads", listed(reads, MAX_INPUTS_SHOWN)),
        *_provenance_facts(run),
        ("weights", absent and f"not imported ({absent})"),
        *(
            ("" if number else "note", line)
            for note in run.notes
            for number, line in enumerate(note.split("\n"))
        ),
    ]


def problem(run: Run) -> str:
    """Why a run or its final evaluation failed or was lost, in one line. Empty if neither did."""
    part = deciding_part(run)
    if part.status not in ("failed", "lost") or not part.error:
        return ""
    what = "It" if part is run else f"Its evaluation, {part.short_id},"
    how = "is lost" if part.status == "lost" else "failed"
    return f"{what} {how}: {_cause_and_place(part)[0]}"


def failure_message(run: Run) -> str:
    """Why a run failed: the exception, and the place that raised it."""
    if run.status == "lost":
        return f"Run {run.short_id} is lost. {run.error or ''}"
    if any(words in (run.error or "") for words in _FULL_DISK):
        fix = f"`agentctl resume {run.short_id}`" if run.checkpoint("latest") else "start anew"
        return f"Run {run.short_id} failed, since the disk is full.\nFree some space, then {fix}."
    cause, place = _cause_and_place(run)
    if cause.startswith("SpecError: "):
        # The request is at fault, and no place in the code.
        return f"Run {run.short_id} failed. {cause.removeprefix('SpecError: ')}"
    return (
        f"Run {run.short_id} failed with {cause}\n{place}\n"
        f"The traceback is in: agentctl runs show {run.short_id}"
    )


def _cause_and_place(run: Run) -> tuple[str, str]:
    lines = (run.error or "").strip().splitlines() or [""]
    last_frame = max((i for i, line in enumerate(lines) if line.startswith("  File ")), default=0)
    cause = next((line for line in lines[last_frame:] if not line.startswith(" ")), "")
    # Where in agentctl an exception is defined tells its user nothing.
    return re.sub(r"^agentctl\.[\w.]+\.(?=\w+:)", "", cause), lines[last_frame]


def heading(run: Run) -> Text:
    script = script_spec(run)
    what = " ".join(
        filter(None, [run.type, script.script if script else "", run.algo, formats.env_recipe(run)])
    )
    name = f'  "{run.name}"' if run.name else ""
    line = Text.assemble((run.short_id, "bold"), visible(f" {what}{name}  "), formats.status(run))
    if script or run.type != "group":
        seconds = (run.ended_at or time.time()) - run.created_at
        line.append(f" {'for' if run.status == 'running' else 'after'} ")
        line.append(formats.duration(seconds))
    return line


def labelled_scores(run: Run) -> list[tuple[str, Run]]:
    """A run's final evaluation, that of `best` and the run itself, each with what to call it."""
    runs = {"": run.evaluation, " of best": run.best_evaluation}
    runs = {"": run} if run.type == "evaluate" else runs
    scored = [(_role(own) + which, own) for which, own in runs.items() if own]
    return scored if run.type == "evaluate" else [*scored, ("training", run)]


def env_facts(run: Run) -> list[tuple[str, str]]:
    """The env of each kind of score, where a training has another than the one it learns in."""
    if (spec := training_spec(run)) is None:
        return []
    envs = {"validation env": spec.other_envs.validation, "test env": spec.other_envs.test}
    final = evaluation_spec(run.evaluation) if run.evaluation else None
    if final and final.env_role == CURRICULUM:
        envs = {"scored on": final.environment}
    elif (stage := _last_stage(run)) or envs["test env"]:
        env = spec.validation_env
        envs["validation env"] = replace(env, calls=(*env.calls, *stage))
    return [(label, formats.env_text(env)) for label, env in envs.items() if env]


def _last_stage(run: Run) -> tuple[str, ...]:
    """The calls that a training's curriculum had come to, if its last checkpoint tells."""
    last = run.checkpoint("final") or run.checkpoint("latest")
    try:
        return curriculum_in(last.path) if last else ()
    except (OSError, SpecError):
        return ()


def _role(evaluation: Run) -> str:
    spec = evaluation_spec(evaluation)
    return spec.env_role if spec and spec.env_role in (VALIDATION, TEST) else "evaluation"


def _print_rewards(console: Console, run: Run) -> None:
    scored = labelled_scores(run)
    rows: list[list[Cell]] = [
        [
            label if shown is run or shown.status == "finished" else f"{label} ({shown.status})",
            formats.number(shown.metrics.get("episode_count")),
            Text(
                formats.mean_and_deviation(shown.metrics),
                "bold" if shown is (run.evaluation or run) and label != "training" else "",
            ),
            *(formats.reward(shown.metrics.get(f"{k}_reward")) for k in ("median", "min", "max")),
            formats.rate(shown.metrics[SUCCESS_RATE]) if SUCCESS_RATE in shown.metrics else "",
            formats.number(shown.metrics.get("step_count")),
        ]
        for label, shown in scored
        if shown.type != "group" and shown.metrics.keys() & SUMMARY_METRICS
        if not (offline_spec(shown) or is_scripts_evaluation(shown))
    ]
    if rows:
        console.print()
        headers = {"episodes": 0, "their mean ± std": 0, "median": 1, "min": 0, "max": 0}
        headers |= {"success": 0, "steps": 2}
        columns = [Column(name, right=True, drop_order=order) for name, order in headers.items()]
        print_table(console, [Column("reward in"), *columns], rows)
    for names, cells in agents.tables(run):
        console.print()
        first = Column(names[0], shrink_to=16, fold=True)
        print_table(console, [first, *(Column(name, right=True) for name in names[1:])], cells)
    _print_info(console, scored)


def _print_info(console: Console, scored: Sequence[tuple[str, Run]]) -> None:
    """Prints the mean of each key of `--info`, with a column for each labelled run."""
    keys = [key for key in measure_keys(run.metrics for _, run in scored) if not is_rate(key)]
    if not keys:
        return
    specs = filter(None, (spec_of(run) for _, run in scored))
    kept = [parse_info_key(text) for spec in specs for text in spec.info]
    reducers = {key.metric: key.reducer for key in kept}
    columns = [Column("mean of", shrink_to=20, fold=True), Column("per episode")]
    columns += [Column(label, right=True) for label, _ in scored]
    rows = [
        [key, reducers.get(key, ""), *(formats.number(run.metrics.get(key)) for _, run in scored)]
        for key in keys
    ]
    console.print()
    print_table(console, columns, rows)


def _lineage_facts(run: Run, chain: Sequence[Run]) -> list[tuple[str, str]]:
    facts = []
    if run.evaluation:
        best = f", and {run.best_evaluation.short_id} of best" if run.best_evaluation else ""
        facts.append(("evaluate run", run.evaluation.short_id + best))
    facts += env_facts(run)
    if deciding_part(run) is run and (protocol := formats.protocol(run.evaluation or run)):
        facts.append(("protocol", protocol))
    facts.append(("trained", origins.company(run)))
    spec = training_spec(run)
    if offline := offline_spec(run):
        facts += [("data", formats.datasets(run)), ("learnt from", _logged(offline, run))]
    elif FROM_CALL in run.provenance:
        facts.append(
            ("calls", f"all of this model's learn from number {run.provenance[FROM_CALL]} on")
        )
    elif spec and spec.steps and not spec.resume and spec.steps != run.metrics.get("step_count"):
        taken = formats.number(run.metrics.get("step_count", 0))
        is_over = run.status == "finished" and run.metrics.get("step_count", 0) > spec.steps
        why = ", to end on a whole rollout" if is_over else ""
        facts.append(("steps", f"{spec.steps:,} asked for, {taken} taken{why}"))
    if run.model_input_run and (spec_of(run) or run.prior_step_count) and not offline:
        steps = formats.counted(run.metrics.get("training_step_count", 0), "step")
        episodes = formats.counted(run.metrics.get("training_episode_count", 0), "episode")
        clone = offline_spec(chain[0])
        logged = f", and {formats.counted(clone.logged_steps, 'logged step')}," if clone else ""
        facts.append(("training", f"{steps} and {episodes}{logged} behind these weights"))
        links = list(pairwise(chain))
        if len(links) > MAX_CHAIN_SHOWN:
            facts.append(("", f"after {len(links) - MAX_CHAIN_SHOWN:,} earlier runs:"))
        facts += [("", _link(*link)) for link in links[-MAX_CHAIN_SHOWN:]]
    return facts


def _logged(spec: OfflineSpec, run: Run) -> str:
    updates = formats.counted(spec.first_step + (own_updates(run) or 0), "update")
    text = f"{formats.counted(spec.logged_steps, 'logged step')} in {updates}"
    if (loss := run.metrics.get(keys.VALIDATION_LOSS)) is not None:
        held_out = formats.counted(spec.held_out_episodes, "held-out episode")
        text += f"; validation loss {formats.number(loss)} on {held_out}"
    return text


def _link(trainer: Run, user: Run) -> str:
    """What `trainer` had added to the weights by the checkpoint that `user` took."""
    steps = formats.counted(user.prior_step_count - trainer.prior_step_count, "step")
    if data := formats.datasets(trainer):
        steps = f"on {data}"
    what = f"{trainer.algo} {formats.env_recipe(trainer)}"
    return f"{formats.model_input(user)}  {what}  {steps}  {_seed(trainer)}"


def _seed(run: Run) -> str:
    return "no seed" if run.seed is None else f"seed {run.seed}"


def _next_command(run: Run) -> str:
    if run.type != "learn" or not (run.checkpoints or run.was_stopped_in_setup):
        return ""
    if run.status == "finished":
        return f"agentctl eval --from {run.short_id}{' --env ENV' if run.env == NO_ENV else ''}"
    can_resume = run.checkpoint("latest") or run.was_stopped_in_setup
    return f"agentctl resume {run.short_id}" if can_resume else ""


def _setting_facts(run: Run) -> list[tuple[str, str]]:
    if (spec := training_spec(run)) is None:
        return [("settings", _pairs(run.source.get("settings", {})))]
    agent = spec.agent
    given = {key: v for key, v in settings_of(spec)["set"].items() if v not in (None, {})}
    envs = formats.counted(agent.n_envs, "env") if spec.steps_envs else f"for {agent.algo}"
    return [
        ("agent", f"{agent.policy}, {envs}, {_seed(run)}"),
        *(
            (key.replace("_", " "), ", ".join(v) if isinstance(v, list) else formats.setting(v))
            for key, v in changed_settings(spec).items()
            if key not in _SHOWN_ELSEWHERE
        ),
        ("settings", _pairs(given)),
    ]


def env_engine_of(run: Run) -> str:
    """Returns what has stepped a training's envs, and why, if the run says."""
    steps = int(run.metrics.get("step_count", 0))
    return described(run.stepping, steps) if SHARE in run.stepping else ""


def _provenance_facts(run: Run) -> list[tuple[str, str]]:
    facts = run.provenance
    started = f"{datetime.fromtimestamp(run.created_at):%Y-%m-%d %H:%M:%S}"
    for word, key in (("by", "user"), ("on", "host")):
        started += f" {word} {facts[key]}" if facts.get(key) else ""
    engine = ""
    if "threads" in facts:
        engine = (
            f"{run.engine}, {facts.get('device')}, {formats.counted(facts['threads'], 'thread')}"
        )
        engine += f", {kernels_name(facts.get('kernels'))}" if run.engine == "fast" else ""
        engine += f" ({facts['engine_reason']})" if facts.get("engine_reason") else ""
    job = str(facts.get("slurm_job_id", ""))
    if "slurm_array_task_id" in facts:
        job += f", task {facts['slurm_array_task_id']} of array {facts.get('slurm_array_job_id')}"
    commit = (facts.get("git_commit") or "")[:12]
    return [
        ("engine", engine),
        ("env engine", env_engine_of(run)),
        ("started", started),
        ("SLURM job", job),
        ("imported from", SOURCE_NAMES.get(run.source.get("format", ""), "")),
        ("rerun of", short_id(facts.get("rerun_of", ""))),
        ("command", facts.get("command", "")),
        ("git", commit and commit + (" with changes" if facts.get("git_dirty") else "")),
        ("versions", _pairs(facts.get("versions", {}))),
    ]


def _pairs(values: Mapping[str, Any]) -> str:
    return "  ".join(f"{key}={formats.setting(value)}" for key, value in values.items())


def _nearby(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
