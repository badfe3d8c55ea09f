"""A request to train. A new training option is a field here, with an `Option` and a default."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Self

from agentctl.agents.specs import multi_agent, parsers, runners
from agentctl.agents.specs.algorithms import MASKED_DEFAULT
from agentctl.agents.specs.env_calls import env_call_texts
from agentctl.agents.specs.env_engines import EnvEngineName
from agentctl.agents.specs.evaluation import (
    PERIODIC_EVALUATION_SEED,
    TEST,
    USUAL_SEEDS,
    VALIDATION,
    EvalSpec,
    Protocol,
)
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
from agentctl.agents.specs.other_envs import OtherEnvs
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
    READ_FROM: ClassVar[Mapping[str, str]] = {"wrappers": "shared_wrappers"}

    # The env that it learns in.
    environment: EnvRecipe
    other_envs: OtherEnvs = field(default_factory=OtherEnvs)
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
    env_engine: EnvEngineName = "auto"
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
    def shared_wrappers(self) -> tuple[str, ...]:
        """The wrappers that training and evaluations have in common."""
        wrappers = self.environment.wrappers
        return wrappers[: len(wrappers) - len(self.other_envs.train_wrappers)]

    @property
    def validation_env(self) -> EnvRecipe:
        """The env of all that picks a model: `best`, `stop_at`, pruning and a trial's score."""
        return self.other_envs.validation or self.environment

    @property
    def final_env(self) -> EnvRecipe:
        """The env of its final evaluation, unless a curriculum changes that."""
        return self.other_envs.test or self.validation_env

    @property
    def envs(self) -> list[EnvRecipe]:
        """The env that it learns in, and any others that it is judged on."""
        others = self.other_envs
        return [self.environment, *filter(None, [others.validation, others.test])]

    @property
    def follows_curriculum(self) -> bool:
        """Whether validation takes over what callbacks do to the envs in training."""
        return bool(self.callbacks) and not self.other_envs.names_validation

    @property
    def code_hashes(self) -> list[str | None]:
        """Those of all the code that can shape its checkpoints, which a test env's cannot."""
        validation = [env.code] if (env := self.other_envs.validation) else []
        return [self.environment.code, self.agent.code, self.code, *validation]

    def with_envs(self, change: Callable[[EnvRecipe], EnvRecipe]) -> Self:
        """Returns it with each of its envs put through a function."""
        environment = change(self.environment)
        return replace(self, environment=environment, other_envs=self.other_envs.changed(change))

    def without_test(self) -> Self:
        """The same plan for a search's trial, whose final evaluation picks the winner."""
        return replace(self, other_envs=self.other_envs.without_test())

    def without_code(self) -> Self:
        """The same plan, whichever version of the user's code runs it."""
        agent = replace(self.agent, code=None)
        return replace(self.with_envs(EnvRecipe.without_code), agent=agent, code=None)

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
        # These only say which episodes score the model, and the protocol has that.
        own = {key: stored[key] for key in later if key not in ("seed_offset", "other_envs")}
        if validation := self.other_envs.validation:
            # It picks `best`, and can end the training.
            own["validation"] = validation.identifier
        return kind | own

    def evaluation(self, seed: int, model_input: ModelInput | None = None) -> EvalSpec:
        """Returns how it evaluates its own model. Periodic evaluations never get the test env."""
        others, cap = self.other_envs, self.eval_max_steps
        environment, role = self.validation_env, VALIDATION if others.validation else ""
        if others.test and seed != PERIODIC_EVALUATION_SEED:
            environment, role, cap = others.test, TEST, others.test_max_steps or cap
        seed += self.seed_offset if seed in USUAL_SEEDS else 0
        is_deterministic = multi_agent.are_all_random(self.opponents)
        on_runners = {key: getattr(self, key) for key in runners.KEYS}
        on_runners["env_runners"] = min(self.env_runners, self.eval_n_envs)
        return EvalSpec(
            environment=environment,
            env_role=role,
            protocol=Protocol(self.eval_episodes, seed, is_deterministic, cap),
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
        env_call_texts([text for env in self.envs for text in env.calls])
        replay_text(self.replay)
        runners.validate_runners(self.env_runners, self.agent.n_envs, self.env_timeout)
        multi_agent.policy_map_texts(self.policy_map)
        multi_agent.validate_opponents(self.opponents)


Spec = TrainSpec | EvalSpec


def inputs_of_envs(spec: Spec) -> dict[str, str]:
    """Returns the hash or version of all that any of a spec's envs reads, by its name."""
    return {name: digest for env in spec.envs for name, digest in env.inputs.items()}


def all_inputs(spec: Spec) -> dict[str, str]:
    """Returns the inputs of a spec's envs and of its baseline."""
    return {**(spec.baseline_inputs if isinstance(spec, EvalSpec) else {}), **inputs_of_envs(spec)}


def files_of_envs(spec: Spec) -> tuple[str, ...]:
    """Returns the paths of the files that `[code] include` gives any of a spec's envs."""
    return tuple(dict.fromkeys(path for env in spec.envs for path in env.files))
