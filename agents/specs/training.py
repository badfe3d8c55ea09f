"""A request to train. A new training option is a field here, with an `Option` and a default."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self

from agentctl.agents.specs import multi_agent, parsers, runners
from agentctl.agents.specs.algorithms import MASKED_DEFAULT
from agentctl.agents.specs.evaluation import USUAL_SEEDS, EvalSpec, Protocol
from agentctl.agents.specs.info_keys import InfoKeys, validate_info
from agentctl.agents.specs.objectives import MEAN_REWARD, condition_text, objective_text
from agentctl.agents.specs.options import (
    AGENT,
    ENVIRONMENT,
    EVALUATION,
    MACHINE,
    RUNNERS,
    SEVERAL_AGENTS,
    Option,
    own_options,
)
from agentctl.agents.specs.recipes import (
    TABLE_SUMMARY,
    AgentRecipe,
    DeviceName,
    EngineName,
    EnvRecipe,
    ModelInput,
    validate_env_count,
)
from agentctl.agents.specs.replay import replay_text
from agentctl.agents.specs.stored import DEFAULT_KIND, JobSpec

MAX_DRAWN_SEED = 900_000
ENV_STEP = "step"


def _evaluation_option(parse: parsers.Parser, help: str) -> Option:
    return Option(parse, "N", help, EVALUATION, is_setting=False)


@dataclass(frozen=True, kw_only=True)
class TrainSpec(JobSpec):
    RUN_TYPE = "learn"
    ALWAYS_STORED: ClassVar[tuple[str, ...]] = (
        *("environment", "time_limit", "agent", "steps", "seed"),
        *("eval_every", "eval_episodes", "eval_max_steps", "eval_n_envs", "checkpoint_every"),
        *("subprocess", "engine", "device", "threads", "model_input", "resume", "env_gaps"),
    )

    # Algorithms that only this kind has, each with the one of SB3 whose model it makes.
    OWN_ALGORITHMS: ClassVar[Mapping[str, str]] = {}
    # What `steps` counts.
    STEP_UNIT: ClassVar[str] = ENV_STEP

    environment: EnvRecipe
    # The env's own limit on an episode's steps, as found when the spec was made.
    time_limit: int | None
    agent: AgentRecipe
    steps: Annotated[
        int, Option(parsers.count(1), "N", "How long to train. Default: the preset's, or 100k.")
    ]
    # None only in a run that a user's own script made without one.
    seed: Annotated[
        int | None,
        Option(
            parsers.seed, "N", "The training seed. Default: drawn, and stored.", is_setting=False
        ),
    ]
    eval_every: Annotated[
        int,
        _evaluation_option(
            parsers.count(0),
            "Steps between evaluations, or 0. Default: a tenth of all, at least 5,000.",
        ),
    ]
    eval_episodes: Annotated[
        int,
        _evaluation_option(
            parsers.count(0, parsers.MAX_EPISODES),
            "Episodes in each evaluation; 0 for none at all. Default: 20.",
        ),
    ]
    eval_max_steps: Annotated[
        int,
        _evaluation_option(
            parsers.count(1), "Cut evaluation episodes off here. Default: as in eval."
        ),
    ]
    eval_n_envs: Annotated[
        int,
        _evaluation_option(
            parsers.env_count, "The most episodes to play side by side. Default: 32."
        ),
    ]
    checkpoint_every: Annotated[
        int,
        _evaluation_option(
            parsers.count(0), "Steps between saves of latest, or 0. Default: --eval-every."
        ),
    ]
    keep_checkpoints: Annotated[
        bool,
        Option(
            parsers.switch,
            "",
            "Keep every periodic checkpoint, as step-N.",
            EVALUATION,
            is_setting=False,
        ),
    ] = False
    best_by: Annotated[
        str,
        Option(
            objective_text,
            "KEY",
            "What picks the checkpoint best; KEY:min if lower is better. Default: mean_reward.",
            EVALUATION,
            is_setting=False,
            can_name_code=False,
        ),
    ] = MEAN_REWARD
    stop_at: Annotated[
        str,
        Option(
            condition_text,
            "TEST",
            "End at an evaluation with 'mean_reward>=475'.",
            EVALUATION,
            can_name_code=False,
        ),
    ] = ""
    callbacks: Annotated[
        tuple[str, ...],
        Option(
            parsers.calls,
            "CALL",
            "An SB3 callback, as 'pkg.Class(k=v)'.",
            AGENT,
            flag="--callback",
            is_repeatable=True,
        ),
    ] = ()
    replay: Annotated[
        str,
        Option(
            replay_text,
            "KIND",
            "Off-policy draws: uniform, or 'prioritized(alpha=0.6, beta=0.4)'.",
            AGENT,
            can_name_code=False,
        ),
    ] = ""
    subprocess: Annotated[
        bool,
        Option(
            parsers.switch,
            "",
            "Step each env in a process of its own.",
            ENVIRONMENT,
            is_setting=False,
        ),
    ] = False
    policy_map: Annotated[
        tuple[str, ...],
        Option(
            multi_agent.policy_map_texts,
            "RULE",
            "Which agents share a policy: 'PATTERN=POLICY', or separate.",
            SEVERAL_AGENTS,
            is_repeatable=True,
            can_name_code=False,
        ),
    ] = ()
    opponents: multi_agent.Opponents = ()
    past_opponents: Annotated[
        float,
        Option(
            parsers.share,
            "SHARE",
            "Play this share of episodes against earlier weights.",
            SEVERAL_AGENTS,
        ),
    ] = 0.0
    # Whom it is scored against if it trains without `opponents`: `random` in a game whose rewards
    # cancel, and `none` if the user has turned that off.
    scored_against: str = ""
    info: InfoKeys = ()
    engine: EngineName = "auto"
    device: DeviceName = "auto"
    threads: Annotated[
        int | str,
        Option(parsers.threads, "N", "Threads per run, or auto.", MACHINE, is_setting=False),
    ] = "auto"
    env_runners: runners.RunnerCount = 0
    env_timeout: runners.EnvTimeout = 0.0
    max_restarts: runners.MaxRestarts = runners.DEFAULT_MAX_RESTARTS
    restart_on_error: runners.RestartOnError = False
    overlap: Annotated[
        bool, Option(parsers.switch, "", "Sample the next rollout during the update.", RUNNERS)
    ] = False
    normalize_every: Annotated[
        str,
        Option(
            parsers.choice(runners.AUTO, runners.EACH_STEP, runners.EACH_ROLLOUT),
            "WHEN",
            "When normalize learns: step or rollout.",
            RUNNERS,
        ),
    ] = runners.AUTO
    model_input: ModelInput | None = None
    # True: go on with the model input's plan. False: a new plan on its weights.
    resume: bool = False
    # What a user's own script did to its env that `environment` could not capture.
    env_gaps: tuple[str, ...] = ()
    # The hash of the user's own code that the options here name, outside the env and the agent.
    code: str | None = None
    # Added to each usual base seed of its evaluations, where its datasets hold those episodes.
    seed_offset: int = 0

    @classmethod
    def default_algo(cls, env_id: str) -> str:
        return MASKED_DEFAULT if env_id == TABLE_SUMMARY else "ppo"

    @property
    def algo_name(self) -> str:
        return self.agent.algo_name

    @property
    def steps_envs(self) -> bool:
        return self.STEP_UNIT == ENV_STEP

    @property
    def runner_flag(self) -> str:
        """The option for which it samples as runners do, even in one process. Empty if none."""
        flags = {
            "--env-runners": self.env_runners,
            "--overlap": self.overlap,
            "--normalize-every rollout": self.normalize_every == runners.EACH_ROLLOUT,
        }
        return next((flag for flag, is_given in flags.items() if is_given), "")

    @property
    def pinned(self) -> dict[str, Any]:
        """The inputs that its options name, by the text that names each."""
        return {str(opponent): opponent for opponent in self.opponents}

    @property
    def own_score_keys(self) -> list[str]:
        """What its periodic evaluations measure without playing an episode."""
        return []

    @property
    def code_hashes(self) -> list[str | None]:
        return [self.environment.code, self.agent.code, self.code]

    def without_code(self) -> Self:
        """The same plan, whichever version of the user's code runs it."""
        environment, agent = self.environment.without_code(), replace(self.agent, code=None)
        return replace(self, environment=environment, agent=agent, code=None)

    @property
    def opponent_texts(self) -> list[str]:
        if self.scored_against == multi_agent.NONE:
            return [multi_agent.NONE]
        return [str(opponent) for opponent in self.opponents]

    @property
    def evaluation_opponents(self) -> tuple[multi_agent.Opponent, ...]:
        is_random = self.scored_against == multi_agent.RANDOM
        return (multi_agent.Opponent(),) if is_random else self.opponents

    @property
    def first_step(self) -> int:
        return self.model_input.step if self.model_input and self.resume else 0

    @property
    def resumes_final(self) -> bool:
        """Whether it resumes a run that died after its last save, and so has nothing to train."""
        return bool(self.resume and self.model_input and self.model_input.checkpoint == "final")

    @property
    def later_setting(self) -> dict[str, Any]:
        """What sets it apart as a setting, beyond the agent, the env and the step budget."""
        options, stored = own_options(type(self)), self.as_dict()
        later = [key for key in self.later_keys() if key not in options or options[key].is_setting]
        kind = {} if self.KIND == DEFAULT_KIND else {"kind": self.KIND}
        # It only says which episodes score the model, and the protocol has that.
        return kind | {key: stored[key] for key in later if key != "seed_offset"}

    def evaluation(self, seed: int, model_input: ModelInput | None = None) -> EvalSpec:
        """How this training evaluates its own model."""
        seed += self.seed_offset if seed in USUAL_SEEDS else 0
        is_deterministic = multi_agent.are_all_random(self.opponents)
        on_runners = {key: getattr(self, key) for key in runners.KEYS}
        on_runners["env_runners"] = min(self.env_runners, self.eval_n_envs)
        return EvalSpec(
            environment=self.environment,
            protocol=Protocol(self.eval_episodes, seed, is_deterministic, self.eval_max_steps),
            n_envs=self.eval_n_envs,
            info=self.info,
            engine=self.engine,
            device=self.device,
            agent=self.agent,
            model_input=model_input,
            opponents=self.evaluation_opponents,
            **(on_runners if self.env_runners and not self.environment.agents else {}),
        ).as_played_today()

    def validate(self) -> None:
        """Raises if a spec from elsewhere holds what no flag could have given."""
        self.agent.validate()
        validate_env_count(self.eval_n_envs)
        validate_info(self.info)
        replay_text(self.replay)
        runners.validate_runners(self.env_runners, self.agent.n_envs, self.env_timeout)
        multi_agent.policy_map_texts(self.policy_map)
        multi_agent.validate_opponents(self.opponents)


Spec = TrainSpec | EvalSpec
