"""The keys that more than one module writes or reads. They follow RLlib's names."""

ENV_STEP = "env_runners/env_step_timer"
ENV_RESET = "env_runners/env_reset_timer"
INFERENCE = "env_runners/rlmodule_inference_timer"
SAMPLING = "timers/env_runner_sampling_timer"
SAMPLE = "env_runners/sample"
# With env runners: sending them the weights, waiting for them, and their restarts.
SYNCH_WEIGHTS = "timers/synch_weights"
RUNNER_WAIT = "timers/env_runner_waiting"
RESTARTS = "fault_tolerance/num_remote_worker_restarts"
UPDATE = "timers/learner_update_timer"
REPLAY_ADD = "timers/replay_buffer_add_data_timer"
REPLAY_SAMPLE = "timers/replay_buffer_sampling_timer"
PRIORITIES = "timers/replay_buffer_update_prios_timer"
EVALUATION = "timers/evaluation_iteration"
CHECKPOINT = "timers/checkpoint"
RECORDING = "timers/recording"
TRAINING_STEP = "timers/training_step"
# Only among the totals: the whole of a job's time so far.
WALL = "wall"

# The training return is the mean over so many of the latest episodes, as in SB3.
EPISODE_WINDOW = 100
TRAINING_RETURN = "env_runners/episode_return_mean"
EVALUATION_RETURN = "evaluation/env_runners/episode_return_mean"
# Before a measure of the env, such as `success_rate`, it names that of periodic evaluations.
PERIODIC = "evaluation/"
EVALUATION_SUCCESS = "evaluation/success_rate"
# Under `env_runners/`, and followed by an agent's or a policy's name.
AGENT_RETURNS = "agent_episode_returns_mean"
POLICY_RETURNS = "module_episode_returns_mean"
THROUGHPUT = "env_runners/num_env_steps_sampled_lifetime_throughput"
# Of an evaluation: what its model was given, and the range that it had to act in.
LARGEST_INPUT = "env_runners/module_input_abs_max_mean"
ACTION_BOUNDS = ("env_runners/module_action_low", "env_runners/module_action_high")
# Of offline training: the batches that it has learnt from, and the steps in its datasets.
DATASET_BATCHES = "learners/dataset_num_iters_trained"
UPDATE_THROUGHPUT = f"{DATASET_BATCHES}_lifetime_throughput"
LOGGED_STEPS = "logged_step_count"
VALIDATION_LOSS = "evaluation/validation_loss"
# SB3's keys for what we have a key of our own for. The others stay as they are.
FROM_SB3 = {
    "rollout/ep_rew_mean": TRAINING_RETURN,
    "rollout/ep_len_mean": "env_runners/episode_len_mean",
    "rollout/success_rate": "success_rate",
    "eval/mean_reward": EVALUATION_RETURN,
    "eval/mean_ep_length": "evaluation/env_runners/episode_len_mean",
    "eval/success_rate": EVALUATION_SUCCESS,
}

ENV_TO_MODULE = "env_runners/env_to_module_connector"
MODULE_TO_ENV = "env_runners/module_to_env_connector"
LEARNER = "learners/learner_connector"


def pipeline_timer(pipeline: str) -> str:
    return f"{pipeline}/connector_pipeline_timer"


def connector_timer(pipeline: str, label: str) -> str:
    return f"{pipeline}/timers/connectors/{label}"


ADVANTAGES = connector_timer(LEARNER, "advantage_estimation")
BATCHES = connector_timer(LEARNER, "batch_building")
