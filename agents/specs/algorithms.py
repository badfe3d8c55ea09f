"""The algorithms that we know. Adding one is adding an entry. Imports nothing heavy."""

from dataclasses import dataclass

from agentctl.agents.errors import SpecError, unknown_choice

ANY_ACTIONS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary")
# With those, a Dict or a Tuple of them.
MIXED_ACTIONS = (*ANY_ACTIONS, "Dict", "Tuple")
# The package with the classes that SB3 lacks.
STANDALONE = "agentctl.agents.sb3.standalone"
# The packages that have the algorithms.
PACKAGES = ("stable_baselines3", "sb3_contrib")
# The method by which an env says which actions are legal now.
MASKS = "action_masks"
# The default algorithm for an env with masks.
MASKED_DEFAULT = "maskable_ppo"


@dataclass(frozen=True)
class Algorithm:
    path: str
    action_spaces: tuple[str, ...]
    off_policy: bool = False
    # The extra that installs it.
    extra: str | None = None
    # What SB3 puts between Mlp, Cnn or MultiInput and Policy in its policies' names.
    policy_infix: str = ""
    # Whether it always does. For a model, ask `AgentRecipe.uses_masks`.
    uses_masks: bool = False
    # Otherwise its imported models only act.
    can_train: bool = True
    # Whether the fast engine has a learner for it, which several agents need.
    is_fast: bool = False
    # A subclass in STANDALONE, which a recipe gets only if it uses what that adds.
    extension: str | None = None
    # What it adds: switches, as --set names them, and obeying an env's masks.
    switches: tuple[str, ...] = ()
    can_be_masked: bool = False


ALGORITHMS = {
    "ppo": Algorithm("stable_baselines3.PPO", MIXED_ACTIONS, is_fast=True),
    "a2c": Algorithm("stable_baselines3.A2C", MIXED_ACTIONS, is_fast=True),
    "dqn": Algorithm(
        "stable_baselines3.DQN",
        ("Discrete",),
        off_policy=True,
        is_fast=True,
        extension="double_dqn.DoubleDQN",
        switches=("double_q", "policy_kwargs.dueling"),
    ),
    "sac": Algorithm("stable_baselines3.SAC", ("Box",), off_policy=True, is_fast=True),
    "td3": Algorithm("stable_baselines3.TD3", ("Box",), off_policy=True, is_fast=True),
    "ddpg": Algorithm("stable_baselines3.DDPG", ("Box",), off_policy=True, is_fast=True),
    "maskable_ppo": Algorithm(
        "sb3_contrib.MaskablePPO", ANY_ACTIONS[1:], extra="contrib", uses_masks=True, is_fast=True
    ),
    "recurrent_ppo": Algorithm(
        "sb3_contrib.RecurrentPPO",
        MIXED_ACTIONS,
        extra="contrib",
        policy_infix="Lstm",
        is_fast=True,
        extension="maskable_recurrent.MaskableRecurrentPPO",
        can_be_masked=True,
    ),
    "tqc": Algorithm("sb3_contrib.TQC", ("Box",), off_policy=True, extra="contrib", is_fast=True),
    "qrdqn": Algorithm(
        "sb3_contrib.QRDQN", ("Discrete",), off_policy=True, extra="contrib", is_fast=True
    ),
    "trpo": Algorithm("sb3_contrib.TRPO", ANY_ACTIONS, extra="contrib"),
    "crossq": Algorithm(
        "sb3_contrib.CrossQ", ("Box",), off_policy=True, extra="contrib", is_fast=True
    ),
    # It has neither rollouts nor gradients, around which our loop, metrics and resume are built.
    "ars": Algorithm("sb3_contrib.ARS", ("Box", "Discrete"), extra="contrib", can_train=False),
}
TRAINABLE = [name for name, entry in ALGORITHMS.items() if entry.can_train]
# Those that learn from datasets, each with the algorithm whose model it makes.
OFFLINE_ALGORITHMS = {"bc": "ppo", "marwil": "ppo", "td3_bc": "td3"}


def check_trainable(algo: str) -> None:
    if algo not in TRAINABLE:
        raise SpecError(
            f"agentctl does not train the algorithm {algo}. It imports, evaluates and exports "
            "its models."
        )


def takes_masks(action_space: object) -> bool:
    return type(action_space).__name__ in ALGORITHMS[MASKED_DEFAULT].action_spaces


def ignored_masks(algo: str, *, goes_on: bool = False) -> str:
    """Returns the note for an algorithm that cannot obey the masks which its env has.

    A training that `goes_on` from a model cannot change its algorithm.
    """
    if algo in ALGORITHMS and ALGORITHMS[algo].can_be_masked:
        return (
            f"This model ignores the env's action masks. A new {algo} with SB3's policy obeys them."
        )
    other = f"A new {MASKED_DEFAULT}, without --from," if goes_on else f"--algo {MASKED_DEFAULT}"
    return f"{algo} ignores the env's action masks. {other} obeys them."


def algorithm_name(text: str) -> str:
    name = text.strip().lower().replace("-", "_")
    if name in OFFLINE_ALGORITHMS:
        raise SpecError(
            f"{name} learns from datasets: agentctl train offline DATASET --algo {name}"
        )
    if name not in ALGORITHMS:
        raise unknown_choice("algorithm", text, ALGORITHMS)
    return name
