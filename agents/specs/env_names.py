"""The several spellings of one well-known env. Goes by the text alone, without Gymnasium."""

import re

# Naming one of these packages before an id says no more than where the id is registered.
_PACKAGES = ("gymnasium", "ale_py", "shimmy", "rl_zoo3", "agentctl", "pettingzoo", "mpe2")
# The packages of well-known envs: their ids have versions, and a seed fixes an episode.
ENV_LIBRARIES = (
    *("gymnasium", "ale_py", "pettingzoo", "mpe2"),
    *("stable_baselines3", "sb3_contrib", "agentctl"),
)
# The games that also have ids without `ALE/`. ALE adds none to them.
_LEGACY_GAMES = (
    "Adventure AirRaid Alien Amidar Assault Asterix Asteroids Atlantis BankHeist BattleZone "
    "BeamRider Berzerk Bowling Boxing Breakout Carnival Centipede ChopperCommand CrazyClimber "
    "Defender DemonAttack DoubleDunk ElevatorAction Enduro FishingDerby Freeway Frostbite Gopher "
    "Gravitar Hero IceHockey Jamesbond JourneyEscape Kangaroo Krull KungFuMaster MontezumaRevenge "
    "MsPacman NameThisGame Phoenix Pitfall Pong Pooyan PrivateEye Qbert Riverraid RoadRunner "
    "Robotank Seaquest Skiing Solaris SpaceInvaders StarGunner Tennis TimePilot Tutankham UpNDown "
    "Venture VideoPinball WizardOfWor YarsRevenge Zaxxon"
)
_ATARI_ID = re.compile(
    rf"(?:ALE/(\w+)|({_LEGACY_GAMES.replace(' ', '|')})(?:NoFrameskip|Deterministic)?)(?:-v\d+)?"
)


def atari_game(name: str) -> str | None:
    """The game that an id without a module names, as `Pong` for `PongNoFrameskip-v0`."""
    found = _ATARI_ID.fullmatch(name)
    return found and (found[1] or found[2])


def usual_spelling(env_id: str) -> str:
    """The id as presets have it. Any other `module:Id` is the user's own env, and stays."""
    module, _, name = env_id.rpartition(":")
    if module and module.partition(".")[0] not in _PACKAGES:
        return env_id
    game = atari_game(name)
    return f"ALE/{game}-v5" if game else name
