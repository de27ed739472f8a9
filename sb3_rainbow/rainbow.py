"""Rainbow DQN (Hessel et al. 2018) for Stable-Baselines3."""

import pkgutil
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch as th
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import FloatSchedule
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_rainbow.buffers import replay
from sb3_rainbow.common import checks, generators
from sb3_rainbow.common.descent import compiled_for_cuda, descend, require_finite_weights
from sb3_rainbow.common.files import File
from sb3_rainbow.common.threads import two_sides
from sb3_rainbow.diagnostics import Diagnostics
from sb3_rainbow.envs import Task, normalising, task_of
from sb3_rainbow.envs.capture import capture_env
from sb3_rainbow.envs.making import as_vec_env, for_training
from sb3_rainbow.envs.masks import MaskReader, masks_for_predict
from sb3_rainbow.envs.requirements import require_readable_observations
from sb3_rainbow.envs.stacks import stacking_of
from sb3_rainbow.envs.stepping import for_collecting, idle_games
from sb3_rainbow.heads import Evidence
from sb3_rainbow.hyperparameters import NAMES, PACING, Hyperparameters, as_attributes, refuse_unknown
from sb3_rainbow.lookahead import Lesson, Lookahead
from sb3_rainbow.networks import Noise
from sb3_rainbow.policies import CnnPolicy, MlpPolicy, MultiInputPolicy, RainbowPolicy
from sb3_rainbow.policies.exploration import EpsilonGreedy, uniform_actions
from sb3_rainbow.policies.search import Search
from sb3_rainbow.saving import archives, buffers, migration, old_tasks
from sb3_rainbow.schedules import HoldThenDecay, RunPlan
from sb3_rainbow.targets import Batch, DoubleQ, MaxQ, Networks, batch_of, of_actions

_PRIORITY_FLOOR = 1e-5  # Keeps a mastered transition's weight from dwarfing the rest of its batch.
_ADAPT_EVERY = 25  # In updates.
_LOGS_PER_RUN, _MIN_LOG_GAP = 100, 500  # The gap is in transitions.
_SAVED_AS_THEY_ARE = (
    *("policy_class", "observation_space", "action_space", "n_envs", "verbose", "tensorboard_log", "architecture"),
    *("plan", "has_learned", "num_timesteps", "_n_updates", "_episode_num", "ep_info_buffer", "ep_success_buffer"),
    "search",
)


@as_attributes
class RainbowDQN(OffPolicyAlgorithm):
    """DQN with double Q-learning, dueling streams, C51, noisy layers, n-step returns and prioritised replay.

    The other arguments are the fields of :class:`~sb3_rainbow.hyperparameters.Hyperparameters`. Each is also an
    attribute, and assigning to one either takes effect or raises an error.

    :param policy: "MlpPolicy", "CnnPolicy", "MultiInputPolicy", another policy that the package exports, or a class
    :param env: a Gymnasium ``VectorEnv``, an SB3 ``VecEnv``, a single env or an id
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    predicts_mixed_modes = True
    policy: RainbowPolicy
    policy_class: type[RainbowPolicy]
    action_space: spaces.Discrete
    replay_buffer: Any
    env: Any

    def __init__(
        self,
        policy: str | type[RainbowPolicy],
        env: GymEnv | VectorEnv | str | None,
        *in_order: Any,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        **by_name: Any,
    ) -> None:
        refuse_unknown(by_name)
        subclass_attributes, settings = set(vars(self)), Hyperparameters(*in_order, **by_name)
        common: dict[str, Any] = {"tensorboard_log": tensorboard_log, "verbose": verbose, "device": device}
        env = as_vec_env(env, monitor=True) if isinstance(env, str) else env  # So that it remembers its id.
        super().__init__(policy, env, 0.0, support_multi_env=True, sde_support=False, **common)  # type: ignore[arg-type]
        self.hyperparameters = settings
        self.defaulted: set[str] = set()  # Those that were left at None.
        self.architecture: dict[str, Any] = {}
        self.plan, self.diagnostics, self.search = RunPlan(), Diagnostics(), Search()
        self.has_learned = self.is_learning = False
        self.checkpoint_extra: Any = None
        self._stated_task: Task | None = None
        self._is_seeded = self._is_mid_step = self._logs_by_steps = False
        self._masks: Any = None  # For _last_obs.
        self._mask_reader: MaskReader | None = None
        self._unsaved = set(vars(self)) - subclass_attributes | {"_unsaved", "_lookahead", "_graphed_loss"}
        if _init_setup_model:
            self._setup_model()

    # Learning

    def train(self, gradient_steps: int, batch_size: int) -> None:
        policy, settings, buffer = self.policy, self.hyperparameters, self.replay_buffer
        period, last = settings.target_update_gradient_steps, self._n_updates + gradient_steps
        prepare = partial(self._lesson, batch_size)
        policy.set_training_mode(True)
        self._update_learning_rate(policy.optimizer)
        with nullcontext() if self.is_learning else self.sharing_cores():
            while (first := self._n_updates) < last:
                if settings.prioritized:
                    buffer.beta = self.beta
                most = min(last - first, period - first % period)
                done = self._lookahead.run_round(most, batch_size, period // 4, prepare, self._update)
                self._n_updates, self.has_learned = first + len(done), True
                for lesson, priorities in done if settings.prioritized else ():
                    buffer.update_priorities(lesson.batch.indices, priorities.cpu().numpy() + _PRIORITY_FLOOR)
                if self._n_updates % period == 0:
                    policy.q_net_target.follow(policy.q_net, settings.tau)
                if -first % _ADAPT_EVERY < len(done):
                    self._adapt_head(done[-1][0])

    @th.no_grad()
    def _lesson(self, batch_size: int, networks: Networks) -> Lesson:
        """Sample transitions, and work out their targets."""
        settings = self.hyperparameters
        samples = self.replay_buffer.sample(networks.updates * batch_size, env=self._vec_normalize_env)
        batch = batch_of(samples, self.policy, settings.gamma, settings.use_masking)
        target = settings.target or (DoubleQ() if settings.double else MaxQ())
        returns = target(batch, networks)
        return Lesson(batch._replace(next_inputs=None), returns, networks.head.encode(returns))

    def _update(self, lesson: Lesson) -> th.Tensor | None:
        """One gradient step. Returns the transitions' new priorities."""
        policy, settings = self.policy, self.hyperparameters
        compute = self._graphed_loss if settings.cuda_graph and self.device.type == "cuda" else self._loss
        loss, losses, outputs = compute(lesson.batch, lesson.targets, Noise() if settings.noisy else None)
        norm = descend(policy.optimizer, loss, settings.max_grad_norm)
        self.diagnostics.note_update(loss, norm, len(losses))
        if not settings.prioritized:
            return None
        return policy.head.priorities(outputs.detach(), lesson.targets, losses.detach())

    def _loss(self, batch: Batch, targets: Any, noise: Noise | None) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        outputs = of_actions(self.policy.outputs(self.policy.q_net, batch.inputs, noise), batch.actions)
        losses = self.policy.head.loss(outputs, targets)
        return (losses if batch.weights is None else losses * batch.weights).mean(), losses, outputs

    def _adapt_head(self, lesson: Lesson) -> None:
        batch, n_steps = lesson.batch, self.hyperparameters.n_steps
        if self.policy.adapt_head(Evidence(lesson.returns, batch.rewards, batch.discounts, n_steps, self._rewards)):
            self._lookahead.forget()

    def _rewards(self) -> np.ndarray:
        rewards, normaliser = self.replay_buffer.rewards[: self.replay_buffer.size()], self._vec_normalize_env
        return rewards if normaliser is None else normaliser.normalize_reward(rewards)

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | Literal["auto"] | None = "auto",
        tb_log_name: str = "RainbowDQN",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train for ``total_timesteps`` more transitions, counted over all envs.

        :param log_interval: "auto" logs about 100 times a run; a number counts episodes, as in SB3
        """
        self._start_run(checks.whole_number("total_timesteps", total_timesteps, 0), reset_num_timesteps)
        arguments = callback, reset_num_timesteps, tb_log_name, progress_bar
        total_timesteps, callback = self._setup_learn(int(total_timesteps), *arguments)
        if self._mask_reader is not None and self._masks is None:
            self._masks = self._mask_reader.current(self._last_obs)
        self._logs_by_steps, self.is_learning = log_interval == "auto", True
        episodes: Any = None if self._logs_by_steps else log_interval
        env = for_collecting(self.env, self.hyperparameters.use_masking)
        try:
            with self.sharing_cores():
                callback.on_training_start(locals(), globals())
                while self.num_timesteps < total_timesteps and self._collect_and_train(
                    env, total_timesteps, callback, episodes
                ):
                    pass
        finally:
            if self._is_mid_step:  # A step was taken but not stored, so the next learn() resets the env.
                self._last_obs = None
            self.is_learning = self._is_mid_step = False
        require_finite_weights(self.policy.q_net)
        callback.on_training_end()
        if self._logs_by_steps and self.diagnostics.logged_at != self.plan.timesteps:
            self.dump_logs()
        return self

    def _collect_and_train(self, env: VecEnv, total_timesteps: int, callback: Any, log_interval: int | None) -> bool:
        """Returns whether to go on. Rounds follow the run's own count, so a budget can end anywhere."""
        frequency, unit = self.hyperparameters.train_freq
        wanted = count = frequency
        if unit is TrainFrequencyUnit.STEP:
            wanted -= self.plan.timesteps // self.n_envs % frequency
            count = min(wanted, -((self.num_timesteps - total_timesteps) // self.n_envs))
        rollout = self.collect_rollouts(
            env, callback, TrainFreq(count, unit), self.replay_buffer, None, 0, log_interval
        )
        settings, collected = self.hyperparameters, rollout.episode_timesteps + (frequency - wanted) * self.n_envs
        is_due = rollout.continue_training and count == wanted and settings.gradient_steps != 0
        if is_due and replay.missing(self.replay_buffer, settings.learning_starts) < 0:
            self.train(collected if settings.gradient_steps < 0 else settings.gradient_steps, settings.batch_size)
        return rollout.continue_training

    def _start_run(self, timesteps: int, is_new: bool) -> None:
        settings, buffer, normaliser = self.hyperparameters, self.replay_buffer, self._vec_normalize_env
        if self.env is None:
            raise ValueError("This model has no env to learn from: use load(path, env) or set_env(env).")
        if normaliser is not None and normaliser.observation_space != self.observation_space:
            raise ValueError("A wrapper outside VecNormalize changes the observations: apply VecNormalize last.")
        require_readable_observations(self.policy, self.env)
        if not self._is_seeded:
            self.set_random_seed(settings.seed)
        replay.set_returns(buffer, settings.gamma, settings.n_steps)
        warm_up = max(0, replay.missing(buffer, settings.learning_starts))
        self.plan.lay_out(settings, timesteps, self.n_envs, self._n_updates, warm_up, is_new)
        self._update_current_progress_remaining(0, 0)
        self._mask_reader = MaskReader(self.env) if settings.use_masking else None
        self._stats_window_size = settings.stats_window_size or max(100, self.n_envs)
        if is_new or self._last_obs is None:
            replay.end_episodes(buffer)
            self.diagnostics.start_episodes(self.n_envs)
            self._masks = None
        self.diagnostics.start_interval(self.plan.timesteps)

    def sharing_cores(self) -> AbstractContextManager[None]:
        """Inside this, the model puts a second core to work in its own way, and not through torch's threads."""
        return two_sides(self.policy.has_large_operations(self.hyperparameters.batch_size))

    # Acting

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool | np.ndarray = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """Actions from the mean weights if ``deterministic``; otherwise as in training, with each game's own noise.

        :param action_masks: True for the actions that may be taken
        """
        if isinstance(deterministic, np.ndarray):
            return self._predict_mixed(observation, deterministic, action_masks), state
        settings = self.hyperparameters
        self.policy.set_training_mode(False)
        batch, is_batch = self.policy.obs_to_tensor(observation)
        values = self.policy.rank_actions(batch, deterministic).cpu().numpy()
        masks = masks_for_predict(observation, action_masks, values.shape, settings.use_masking, episode_start)
        if masks is not None:
            values = np.where(masks, values, -np.inf)
        if deterministic or (settings.noisy and settings.exploration is None):
            actions = values.argmax(axis=1)
        else:
            explore = settings.exploration or EpsilonGreedy()
            actions = (explore if observation is self._last_obs else explore.in_play)(values, self.exploration_rate)
        actions = actions + self.action_space.start
        return (actions if is_batch else actions.reshape(())), state

    def _predict_mixed(self, observations: Any, deterministic: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        actions = np.zeros(len(deterministic), np.int64)
        for flag in np.unique(deterministic).tolist():
            rows = deterministic == flag
            own_masks = None if masks is None else masks[rows]
            actions[rows] = self.predict(observations[rows], deterministic=flag, action_masks=own_masks)[0]
        return actions

    def q_values(self, observation: np.ndarray | dict[str, np.ndarray]) -> np.ndarray:
        """Expected returns under the mean weights, in shape (n, actions)."""
        return self.policy.head.mean(self._outputs(observation)).detach().cpu().numpy()

    def return_distribution(self, observation: np.ndarray | dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Returns, and their probabilities in shape (n, actions, atoms). The returns are shaped alike, or (atoms,) if
        the head has one support for all."""
        head = self.policy.head
        if head.outputs_per_action == 1:
            raise ValueError("With distributional=False there is no distribution: use q_values().")
        values, probabilities = head.distribution(self._outputs(observation))
        return getattr(head, "support", values).detach().cpu().numpy().copy(), probabilities.detach().cpu().numpy()

    @th.no_grad()
    def _outputs(self, observation: Any) -> th.Tensor:
        self.policy.set_training_mode(False)
        return self.policy.outputs(self.policy.q_net, self.policy.prepare(self.policy.obs_to_tensor(observation)[0]))

    # SB3's collect_rollouts calls these. Its own versions take milliseconds a step at 2048 envs.

    def _sample_action(self, *_: Any, **__: Any) -> tuple[np.ndarray, np.ndarray]:
        self._is_mid_step = True
        is_warm = self.has_learned or replay.missing(self.replay_buffer, self.hyperparameters.learning_starts) <= 0
        if is_warm and (self.search.is_over or self.hyperparameters.has_chosen_exploration):
            options = {} if self._masks is None else {"action_masks": self._masks}
            actions = self.predict(self._last_obs, deterministic=False, **options)[0]  # type: ignore[arg-type]
        else:
            allowed = np.ones((self.n_envs, self.action_space.n), bool) if self._masks is None else self._masks
            actions = (self.search.actions if is_warm else uniform_actions)(allowed) + self.action_space.start
        return actions, actions

    def _update_info_buffer(self, infos: Sequence[dict[str, Any]], dones: Any = None) -> None:
        if ended := [infos[env] for env in dones.nonzero()[0].tolist()]:
            super()._update_info_buffer(ended, np.ones(len(ended), bool))

    def _store_transition(
        self, _: Any, actions: np.ndarray, new_obs: Any, rewards: np.ndarray, dones: np.ndarray, infos: Sequence[Any]
    ) -> None:
        buffer, normaliser, raw_obs, raw_new_obs = self.replay_buffer, self._vec_normalize_env, self._last_obs, new_obs
        if normaliser is not None:
            raw_obs, raw_new_obs = self._last_original_obs, normaliser.get_original_obs()
            rewards = normaliser.get_original_reward()
        replay.add_step(buffer, raw_obs, raw_new_obs, actions, rewards, dones, infos)
        if self._mask_reader is not None:
            masks = self._mask_reader.current(new_obs, dones, infos)
            replay.mask_newest(buffer, self._mask_reader.reached(self._masks, masks, dones, infos))
            self._masks = masks
        idle = idle_games(self.env)
        if idle is not None:
            replay.discard_newest(buffer, idle.nonzero()[0])
        if not self.search.is_over:
            self.search.note(rewards if idle is None else rewards[~idle], dones, infos)
        self.diagnostics.note_step(rewards, dones)
        self.plan.advance(self.n_envs)
        self._last_obs, self._last_original_obs, self._is_mid_step = new_obs, raw_new_obs, False

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        self._current_progress_remaining = self.plan.progress_remaining

    def _on_step(self) -> None:
        gap = max(_MIN_LOG_GAP, (self.plan.progress.end - self.plan.start) // _LOGS_PER_RUN)
        if self._logs_by_steps and self.plan.timesteps % gap < self.n_envs:
            self.dump_logs()

    def dump_logs(self) -> None:
        figures = self.diagnostics.take(self.policy, self.replay_buffer, self.plan.timesteps)
        figures |= {"train/beta": self.beta} if self.hyperparameters.prioritized else {}
        figures |= {"rollout/exploration_rate": self.exploration_rate} if self.hyperparameters.uses_epsilon else {}
        for key, value in figures.items():
            self.logger.record(key, value)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        super().dump_logs()

    # Settings

    @property
    def n_updates(self) -> int:
        """Gradient steps so far. Beta, target copies and resets follow this count."""
        return self._n_updates

    @n_updates.setter
    def n_updates(self, count: int) -> None:
        self._n_updates = checks.whole_number("n_updates", count, 0)

    @property
    def beta(self) -> float:
        """The importance weights' exponent for the next update."""
        return self.plan.beta(self.hyperparameters, self._n_updates)

    @property
    def beta_horizon(self) -> int:
        """The gradient step at which beta reaches 1. It is set when ``learn()`` starts."""
        return self.plan.beta_ramp.end

    @property
    def remaining_timesteps(self) -> int:
        """Transitions left of the run that ``learn()`` began."""
        return self.plan.remaining

    @property
    def exploration_rate(self) -> float:
        """Epsilon. Assigning a number holds it there."""
        return self.plan.epsilon(self.hyperparameters) if self.hyperparameters.uses_epsilon else 0.0

    @exploration_rate.setter
    def exploration_rate(self, rate: float) -> None:
        if rate or self.hyperparameters.uses_epsilon:
            self.configure(exploration_initial_eps=rate, exploration_final_eps=rate)

    @property
    def lr_schedule(self) -> Schedule:
        return FloatSchedule(self.hyperparameters.learning_rate)

    @lr_schedule.setter
    def lr_schedule(self, schedule: Schedule) -> None:
        self.configure(learning_rate=schedule)

    @property
    def task(self) -> Task:
        """What ``evaluate(model)`` plays. It follows the env, unless one is assigned."""
        if self.env is None:
            return self._stated_task or Task(None)
        if self._stated_task is None:
            return task_of(self.env)
        return replace(self._stated_task, statistics=normalising.statistics_of(self.env))

    @task.setter
    def task(self, task: Task | None) -> None:
        self._stated_task = task

    def configure(self, **changes: Any) -> None:
        """Change hyperparameters. If one is refused, none is changed."""
        settings, touched = self.hyperparameters.changed(changes, self._defaults(), self.n_envs)
        if self.replay_buffer is not None and "replay" in touched:
            self.replay_buffer = replay.refilled(self._make_buffer(settings), self.replay_buffer)
        elif self.replay_buffer is not None and "returns" in touched:
            replay.set_returns(self.replay_buffer, settings.gamma, settings.n_steps)
        self.hyperparameters, self.policy.risk = settings, settings.risk
        self.defaulted -= {name for name, value in changes.items() if value is not None}
        if "range" in touched:
            self.policy.set_range(settings.v_min, settings.v_max)
        if touched & {"range", "returns", "risk"}:
            self._lookahead.forget()
        if "beta" in touched:
            self.plan.restart_beta(settings, self._n_updates)
        if "epsilon" in touched:
            self.plan.restart_epsilon(settings)
        if "seed" in touched:
            self._is_seeded = False

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed everything from hashes of ``seed``, since game ``i`` plays its env seed plus ``i``."""
        if seed is None:
            return
        # The step count keeps a loaded model from replaying the games that it began with.
        global_seed, env_seed = np.random.SeedSequence([seed, self.plan.timesteps]).generate_state(2).tolist()
        generators.seed_all(global_seed)
        self.action_space.seed(global_seed)
        if self.env is not None:
            # Fits 31 bits, as some envs require, and stays clear of the small seeds that evaluations use.
            self.env.seed(2**30 + env_seed % 2**29)
        self._is_seeded = True

    def set_env(self, env: GymEnv | VectorEnv | str, force_reset: bool = True) -> None:
        """As in SB3. If the model's observations are normalised and this env's are not, it gains the normaliser."""
        if env is not self.env:
            env = self._fitted(env)
        if self.is_learning and force_reset:
            raise ValueError("The env cannot be reset inside learn(): call set_env between two learn() calls.")
        if self.replay_buffer is not None and env.num_envs != self.n_envs:
            raise ValueError(f"The model has {self.n_envs} envs: to change their number, use load(path, env).")
        self._adopt(env)
        self._last_obs = None if force_reset else self._last_obs
        if self.replay_buffer is None:
            self.replay_buffer = self._make_buffer(self.hyperparameters)

    def _fitted(self, env: Any) -> VecEnv:
        task = self.task
        fitted = task.complete(as_vec_env(env, monitor=True), self.observation_space)
        if fitted.action_space != self.action_space:
            raise ValueError(f"Action spaces do not match: {self.action_space} != {fitted.action_space}")
        is_kept = self.replay_buffer is None or fitted.observation_space == self.observation_space
        if not (is_kept and self.policy.accepts(fitted.observation_space)):
            raise ValueError(f"Observation spaces do not match: {self.observation_space} != {fitted.observation_space}")
        normalising.start_from(fitted, task.statistics)
        return fitted

    def _adopt(self, env: Any) -> None:
        if env is not self.env:
            self.env, self._stated_task, self.observation_space = env, None, env.observation_space
            self._vec_normalize_env = unwrap_vec_normalize(env)
        if env.num_envs != self.n_envs:
            self.n_envs = env.num_envs
            self.configure(**dict.fromkeys(self.defaulted.intersection(PACING)))

    # Building

    _wrap_env = staticmethod(for_training)

    def _get_policy_from_name(self, policy_name: str) -> type[BasePolicy]:
        exported = [name for name in pkgutil.resolve_name("sb3_rainbow:__all__") if name.endswith("Policy")]
        if policy_name not in (names := dict.fromkeys([*self.policy_aliases, *exported])):
            raise ValueError(f"policy={policy_name!r} is unknown: use one of {', '.join(names)}.")
        return self.policy_aliases.get(policy_name) or pkgutil.resolve_name(f"sb3_rainbow:{policy_name}")

    def _defaults(self) -> dict[str, Any]:
        defaults = self.policy_class.default_hyperparameters(self.n_envs, self.observation_space)
        return defaults | {"learning_rate": HoldThenDecay(defaults["learning_rate"])}

    def _setup_model(self) -> None:
        # Not the parent's, which cannot give a custom buffer n_steps, and allocates one even for inference.
        if not hasattr(self, "action_space"):
            raise ValueError("RainbowDQN needs an env: pass one, or use RainbowDQN.load().")
        if not issubclass(self.policy_class, RainbowPolicy):
            raise TypeError(f"{self.policy_class} is not a Rainbow policy: subclass sb3_rainbow.MlpPolicy.")
        settings = self.hyperparameters
        if not self.architecture:  # A new model. A loaded one has its defaults, and leaves the generators alone.
            self.hyperparameters = settings.filled(self._defaults(), self.n_envs)
            self.defaulted = {name for name in NAMES if getattr(settings, name) is None}
            settings = self.hyperparameters
            self.set_random_seed(settings.seed)
        arguments = settings.policy_arguments(self.policy_class) | self.architecture
        self.policy = self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **arguments)
        self.architecture = self.policy.to(self.device).architecture()
        self._lookahead = Lookahead(self.policy)
        self._graphed_loss = compiled_for_cuda(self._loss)
        if self.env is not None:
            self.replay_buffer = self._make_buffer(settings)

    def _make_buffer(self, settings: Hyperparameters, size: int | None = None) -> Any:
        self._lookahead.forget()
        offered = {"device": self.device, "n_envs": self.n_envs, "n_steps": settings.n_steps, "gamma": settings.gamma}
        offered |= {"alpha": settings.alpha} if settings.prioritized else {}
        if stacking := stacking_of(self.env):
            offered["stacking"] = stacking
        if settings.seed is not None:
            offered["seed"] = int(np.random.SeedSequence([settings.seed, 0, 1]).generate_state(1)[0])
        layout = size or settings.buffer_size, self.observation_space, self.action_space
        kind, given = settings.replay_buffer_class, settings.replay_buffer_kwargs or {}
        return replay.make_buffer(kind, settings.prioritized, *layout, offered=offered, **given)

    # Files. Like all of SB3's, these run code when loaded.

    def get_state(self, exclude: Iterable[str] = (), include: Iterable[str] = ()) -> dict[str, Any]:
        """All that :meth:`save` writes beside the tensors, with any attributes that a subclass or callback added."""
        tensors = {name.partition(".")[0] for name in self._get_torch_save_params()[0]}
        left_out = self._unsaved.union(self._excluded_save_params(), tensors).difference(include)
        state = {name: value for name, value in vars(self).items() if name not in left_out}
        state |= {name: getattr(self, name) for name in (*_SAVED_AS_THEY_ARE, *NAMES)}
        state |= {"defaulted": sorted(self.defaulted), "task": self.task.saved()}
        return {name: value for name, value in state.items() if name not in set(exclude) - set(include)}

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []

    def save(self, path: Any, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save the networks, the optimiser, the settings and the task. A failed write leaves an older file whole."""
        archives.write(path, archives.Archive(self.get_state(exclude or (), include or ()), self.get_parameters()))

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: Any = "auto") -> None:
        is_dict = isinstance(load_path_or_dict, dict)
        super().set_parameters(
            load_path_or_dict if is_dict else archives.read(load_path_or_dict).parameters, exact_match
        )
        self.policy.set_range(self.hyperparameters.v_min, self.hyperparameters.v_max)
        self._lookahead.forget()
        self.has_learned = self.search.is_over = True

    @classmethod
    def load(  # type: ignore[override]
        cls,
        path: File,
        env: Any = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Load a model or a checkpoint's model. With no ``env``, no replay buffer is allocated.

        :param custom_objects: as ``kwargs``, but the saved values are not unpickled, and unknown names are passed over
        :param force_reset: has no effect; only :meth:`load_checkpoint` carries on with unfinished episodes
        :param kwargs: hyperparameters to change
        """
        custom = dict(custom_objects or {})
        if "lr_schedule" in custom:
            custom.setdefault("learning_rate", custom["lr_schedule"])
        archive = archives.read(path, custom)
        if print_system_info:
            print(f"== SAVED MODEL SYSTEM INFO ==\n{archive.system_info}")
        known = {name: value for name, value in custom.items() if name in (*archive.data, *NAMES, "exploration_rate")}
        return cls._from_archive(archive, env, device, known | kwargs)

    @classmethod
    def _from_archive(cls, archive: archives.Archive, env: Any, device: Any, changes: dict[str, Any]) -> Self:
        data = migration.current_data(archive.data, archive.version)
        data |= {name: changes.pop(name) for name in list(changes) if name in data and name not in NAMES}
        model = cls(data["policy_class"], None, device=device, _init_setup_model=False)
        model.hyperparameters = Hyperparameters(**{name: data.pop(name) for name in NAMES if name in data})
        model.task, model.defaulted = old_tasks.task_from_saved(data.pop("task")), set(data.pop("defaulted"))
        progress = {name: data.pop(name) for name in ("has_learned", "search")}
        vars(model).update(data)
        with generators.restored():
            model._setup_model()
        model.set_parameters(archive.parameters)
        vars(model).update(progress)
        if "exploration_rate" in changes:
            model.exploration_rate = changes.pop("exploration_rate")
        model.configure(**changes)
        if env is not None:
            model.set_env(env)
        return model

    def save_replay_buffer(self, path: File) -> None:  # type: ignore[override]
        if self.replay_buffer is None:
            raise ValueError("This model has no replay buffer: it was loaded without an env.")
        buffers.write(path, self.replay_buffer)

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:  # type: ignore[override]
        """Take the transitions of any RainbowDQN's saved buffer: all, or the newest that fit a stated ``buffer_size``.

        This model's ``gamma``, ``n_steps`` and ``prioritized`` apply. One that has not trained yet starts
        from equal priorities.
        """
        saved = buffers.read(
            path, {name: getattr(self, name) for name in ("observation_space", "action_space", "n_envs")}
        )
        settings = self.hyperparameters
        if settings.use_masking and not getattr(saved, "has_masks", False):
            raise ValueError(f"The buffer in {path} holds no action masks: fill one with use_masking=True.")
        size = max(settings.buffer_size, saved.buffer_size * saved.n_envs) if "buffer_size" in self.defaulted else None
        self.replay_buffer = replay.refilled(self._make_buffer(settings, size), saved, self._n_updates > 0)
        settings.buffer_size = size or settings.buffer_size
        self.search.note_replay(self.replay_buffer.rewards[: self.replay_buffer.size()])
        replay.end_episodes(self.replay_buffer)

    def save_checkpoint(self, path: File, extra: Any = None) -> None:
        """Save all that an exact resume needs in one file, which :meth:`load` also opens.

        Call it outside ``learn()`` or from a callback's ``_on_rollout_start``.

        :param extra: anything of the caller's, which comes back as ``model.checkpoint_extra``
        """
        if self.env is None:
            raise ValueError("A checkpoint holds the env and the buffer, and this model has none: use save().")
        if self._is_mid_step:
            raise RuntimeError("A step is half done: save checkpoints from _on_rollout_start, not _on_step.")
        run_state = {
            "buffer": buffers.contents_of(self.replay_buffer),
            "n_envs": self.n_envs,
            "env": None if self._last_obs is None else capture_env(self.env),
            "observations": (self._last_obs, self._last_original_obs, self.diagnostics.live_returns),
            "masks": self._masks,
            "lessons": self._lookahead.ready,
            "generators": generators.get_state(),
            "has_stated_task": self._stated_task is not None,
            "extra": extra,
        }
        archives.write(path, archives.Archive(self.get_state(), self.get_parameters(), run_state))

    @classmethod
    def load_checkpoint(cls, path: File, env: Any, device: th.device | str = "auto") -> Self:
        """Restore a run into a new ``env`` like the original. This also sets the global random generators.

        Carry on with ``learn(model.remaining_timesteps, reset_num_timesteps=False)``.
        """
        archive = archives.read(path, with_run_state=True)
        run: Any = archive.run_state
        model = cls._from_archive(archive, None, device, {})
        task, fitted = model.task, None if env is None else model._fitted(env)
        if fitted is None or fitted.num_envs != run["n_envs"]:
            raise ValueError(f"{path} was saved with {run['n_envs']} envs: resume it with as many.")
        model._adopt(fitted)
        model.replay_buffer = buffers.restored(
            run["buffer"], lambda size: model._make_buffer(model.hyperparameters, size)
        )
        model.replay_buffer.device, model.task = model.device, task if run.get("has_stated_task") else None
        model.checkpoint_extra, model.plan.is_resumed = run["extra"], True
        if run["env"] is not None and old_tasks.restore_env(model.env, run["env"]):
            model._last_obs, model._last_original_obs, model.diagnostics.live_returns = run["observations"]
            model._masks, model._is_seeded = run.get("masks"), True
            model._lookahead.ready = run.get("lessons", []) if model.device.type == "cpu" else []
            generators.set_state(*run["generators"])
        return model
