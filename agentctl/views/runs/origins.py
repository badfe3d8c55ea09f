"""What a training learnt from and with, in words."""

from agentctl.runs.specs import is_resume, training_spec
from agentctl.store.types import Run
from agentctl.views import formats


def company(run: Run) -> str:
    """With whom a training of several agents played. Empty for any other run."""
    spec = training_spec(run)
    if not (spec and spec.environment.agents):
        return ""
    if spec.opponents:
        return f"against {formats.opponents(run)}"
    # Only a game whose rewards cancel is given an opponent for its evaluation.
    return "by self-play" if spec.evaluation_opponents else "with all agents learning"


def origin(run: Run) -> list[str]:
    """What a training learnt from besides its env, in a few words each."""
    if run.type != "learn":
        return []
    words = [f"offline, on {data}"] if (data := formats.datasets(run)) else []
    if source := formats.model_input(run):
        words.append(f"{'resumes' if is_resume(run) else 'from'} {source}")
    return [*words, *filter(None, [company(run)])]


def download_note(run: Run) -> str:
    """What a checkpoint's `model.zip` needs around it to act as it did. Empty if nothing."""
    if (spec := training_spec(run)) is None:
        return ""
    parts = {"wrappers": spec.shared_wrappers, "connectors": spec.agent.connectors}
    needs = " and ".join(f"the {what} {', '.join(own)}" for what, own in parts.items() if own)
    if not needs:
        return ""
    text = f"model.zip alone is not the whole agent, which was trained with {needs}."
    if spec.environment.agents:
        return f"{text} The bundle has all of it."
    return (
        f"{text} The bundle has all of it, and `agentctl export {run.short_id} --format sb3 -o "
        "FOLDER` adds a script with their equivalents in plain SB3, if it has them."
    )
