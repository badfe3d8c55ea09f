"""Notes on a recipe that can be made, and may still not be the env that the user meant."""

from agentctl.agents.envs.registry import hidden_registration, is_atari, registered_args
from agentctl.agents.specs.literals import Call, parse_call
from agentctl.agents.specs.recipes import EnvRecipe

# The wrappers that skip frames, and their argument for how many.
_FRAME_SKIPS = {"AtariWrapper": "frame_skip", "MaxAndSkipEnv": "skip"}


def env_notices(recipe: EnvRecipe) -> list[str]:
    return [text for text in (_class_and_id(recipe.id), _double_frame_skip(recipe)) if text]


def _class_and_id(env_id: str) -> str | None:
    registered = hidden_registration(env_id)
    if registered is None:
        return None
    module, _, name = env_id.rpartition(":")
    creator = registered.entry_point
    is_same_creator = str(getattr(creator, "__name__", creator)).rpartition(":")[2] == name
    if is_same_creator and not (
        registered.kwargs or registered.max_episode_steps or registered.additional_wrappers
    ):
        return None
    fix = (
        f"For those, name {module}:{registered.id}."
        if registered.id != name
        else f"For those, register it as {name}-v0, and name {module}:{name}-v0."
    )
    return (
        f"{env_id} means the class {name}, without the arguments and the time limit "
        f"of the registered id {registered.id}. {fix}"
    )


def _double_frame_skip(recipe: EnvRecipe) -> str | None:
    skipping = [call for call in map(parse_call, recipe.wrappers) if _skips_frames(call)]
    if not (skipping and is_atari(recipe.id)):
        return None
    if {**registered_args(recipe.id), **recipe.args}.get("frameskip") == 1:
        return None
    return (
        f"{recipe.id} skips frames, and {skipping[0].name.rpartition('.')[2]} skips them again. "
        "To skip once, train with --env-arg frameskip=1."
    )


def _skips_frames(wrapper: Call) -> bool:
    argument = _FRAME_SKIPS.get(wrapper.name.rpartition(".")[2])
    return argument is not None and wrapper.kwargs.get(argument) != 1
