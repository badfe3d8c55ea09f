"""Collects the rollouts of PPO and A2C."""

from time import perf_counter

from agentctl.agents.collectors.vector.base import VectorCollector
from agentctl.agents.collectors.vector.compiled import NOTHING_DONE, CompiledSteps
from agentctl.agents.collectors.vector.stepping import BatchStepper, DirectStepper
from agentctl.agents.connectors.base import batch_of_one
from agentctl.agents.engines.base import LoopCallback, TrainingContext
from agentctl.agents.engines.fast.buffers import memories
from agentctl.agents.engines.fast.buffers.replay import EpisodeEnd
from agentctl.agents.engines.fast.buffers.rollout import VectorRollout, rollout_capacity
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.learners.on_policy import OnPolicyLearner
from agentctl.agents.engines.fast.networks.distributions import write_masks
from agentctl.agents.engines.idle_rows import IdleInRollouts
from agentctl.agents.envs.batches.base import BatchStep
from agentctl.agents.metrics import keys
from agentctl.agents.sb3 import internals
from agentctl.agents.specs.algorithms import MASKS

MIN_EVALUATED_ROWS = 32


class OnPolicyCollector(VectorCollector):
    """Steps the envs `n_steps` times with the present policy, and works out the advantages."""

    def __init__(self, context: TrainingContext, kind: type[OnPolicyLearner]) -> None:
        super().__init__(context)
        model = self.model
        self._learner = learner = kind(model, context.spec.steps, rollout_capacity(model))
        self.learners, self._networks = [learner], learner.networks
        self._advantages = context.metrics.timer(keys.ADVANTAGES)
        self._rollout = VectorRollout(networks := learner.networks)
        learner.take(*self._rollout.batches(learner.batch_size))
        self._now = now = networks.steps(model.n_envs)
        self.make_stepper(now.observations, now.rewards, may_be_direct=True)
        # Values wait for a larger batch only where the actor costs little to run again for them.
        is_wide = model.n_envs >= MIN_EVALUATED_ROWS or networks.shares_work
        self._first_unvalued = self._rollout.size if is_wide else 0
        with Program(is_brief=not is_wide) as self._act:
            self._env_actions = networks.sample(now, evaluates=is_wide)
            networks.store_step(now)
        self._compiled: CompiledSteps | None = None
        stepper, masks = self.stepper, now.masks if networks.has_masks else None
        if (
            isinstance(stepper, DirectStepper)
            and stepper.suits_kernels
            and not model.policy.squash_output
        ):
            self._compiled = CompiledSteps(
                stepper, self._act, self._env_actions, networks.start, masks, now.memory
            )
        self._inputs_of_one = networks.input_writer(1)
        self._inputs_of_all = networks.input_writer(model.n_envs)

    def collect(self, callback: LoopCallback) -> None:
        self.stepper.start_rollout()
        if self._networks.has_memory:
            memories.read_last(self.model, self._now.memory)
        self._step_envs(callback)
        if self._networks.has_memory:
            memories.write_last(self.model, self._now.memory)
        self._learner.wake()
        began = perf_counter()
        self._rollout.evaluate(self._first_unvalued)
        valued = perf_counter()
        self.inference.add(valued - began)
        self._rollout.estimate_advantages()
        if isinstance(idle_rows := self.idle_rows, IdleInRollouts):
            rows = self._rollout.keep(idle_rows.is_real)
            self._learner.take(rows, idle_rows.batch_sizes(self._learner.batch_size))
        self._advantages.add(perf_counter() - valued)
        self.stepper.end_rollout()

    def _step_envs(self, callback: LoopCallback) -> None:
        """Steps the envs for one rollout. Values and log-probabilities wait for larger batches."""
        model, networks, compiled = self.model, self._networks, self._compiled
        distribution, start = networks.distribution, networks.start.data
        act, step_envs, on_step = self._act.run, self.stepper.step, callback.on_step
        step_batch = self.stepper.step_arrays if isinstance(self.stepper, BatchStepper) else None
        n_envs, n_steps, redraw_every = model.n_envs, model.n_steps, distribution.redraw_every
        actions, is_squashed = self._env_actions, model.policy.squash_output
        step, inference_seconds = 0, 0.0
        forgets_idle = self.envs.batch_envs if networks.has_memory and self.idle_rows else None
        ends: list[EpisodeEnd] = []
        distribution.draw_noise()
        self._rollout.dones.fill(False)
        while step < n_steps:
            if redraw_every > 0 and step % redraw_every == 0:
                distribution.draw_noise()
            done = NOTHING_DONE
            if compiled and compiled.is_ready:
                due = step + redraw_every - step % redraw_every if redraw_every > 0 else n_steps
                taken, error = compiled.take(step, min(due, n_steps))
                step += taken
                inference_seconds += taken * compiled.act_seconds
                model.num_timesteps += taken * n_envs
                if not (interruption := compiled.interruption(error)):
                    on_step()
                    continue
                done = interruption
            if networks.has_masks:
                self._write_masks(done.masked)
            if compiled and done.stepped:
                ends = compiled.finish_step(done)
            else:
                start[0], began = step * n_envs, perf_counter()
                act()
                inference_seconds += perf_counter() - began
                for_envs = model.policy.unscale_action(actions) if is_squashed else actions
                if step_batch:
                    self._end_episodes(step, step_batch(for_envs))
                else:
                    ends = step_envs(for_envs)
                if forgets_idle and (idle := forgets_idle.last.idle) is not None:
                    self._now.memory[idle] = 0
            model.num_timesteps += n_envs
            on_step()
            for end in ends:
                self._end_episode(step, end)
            step += 1
        self.inference.add(inference_seconds, n_steps)
        networks.rollout.rows[self._rollout.size :] = self._now.rows
        internals.set_last_episode_starts(model, self._rollout.dones[-1].copy())

    def _write_masks(self, first: int) -> None:
        if self._compiled:
            self._compiled.write_masks(first)
        else:
            batch = self.envs.batch_envs
            masks = batch.batch.masks() if batch else self.envs.env_method(MASKS)
            write_masks(self._now.masks, masks)

    def _end_episodes(self, step: int, result: BatchStep) -> None:
        """Does for a batch what `_end_episode` does for one env."""
        if not len(ended := result.ended):
            return
        self._rollout.dones[step, ended] = True
        if len(timeouts := ended[~result.terminated[ended]]):
            last = self._inputs_of_all(result.last_observations, self._now.memory)[timeouts]
            self._now.rewards[timeouts] += self._rollout.discounted_values(last)
        if self._networks.has_memory:
            self._now.memory[ended] = 0

    def _end_episode(self, step: int, end: EpisodeEnd) -> None:
        self._rollout.dones[step, end.env] = True
        if end.is_timeout and end.last_observation is not None:
            last = self._inputs_of_one(
                batch_of_one(end.last_observation), self._now.memory[end.env]
            )
            self._now.rewards[end.env] += self._rollout.discounted_value(last)
        if self._networks.has_memory:
            self._now.memory[end.env] = 0
