"""Rainbow DQN (Hessel et al. 2018) for Stable-Baselines3: its interface, and the loop of a run.

A vector step flows one way: actor -> env -> buffer -> sample -> learner -> priorities. The update is in learner.py.
"""

import functools
import math
import pkgutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch as th
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import (
    GymEnv,
    MaybeCallback,
    RolloutReturn,
    Schedule,
    TrainFreq,
    TrainFrequencyUnit,
)
from stable_baselines3.common.utils import FloatSchedule, should_collect_more_steps
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_rainbow.actor import Actor
from sb3_rainbow.buffers import replay
from sb3_rainbow.common import checks, devices, generators
from sb3_rainbow.common.counting import passes_a_multiple
from sb3_rainbow.common.files import File
from sb3_rainbow.common.optimizers import require_finite_weights
from sb3_rainbow.common.threads import two_sides
from sb3_rainbow.envs import Task, normalising, task_of
from sb3_rainbow.envs.making import as_vec_env, for_training
from sb3_rainbow.envs.masks import masks_for_predict
from sb3_rainbow.envs.requirements import require_readable_observations
from sb3_rainbow.envs.stacks import stacking_of
from sb3_rainbow.execution import Executor, repeatable_convolutions
from sb3_rainbow.heads import Head, SupportHead
from sb3_rainbow.hyperparameters import (
    DECLARED,
    NAMES,
    PACING,
    SB3_NAMES,
    Hyperparameters,
    refuse_unknown,
)
from sb3_rainbow.learner import Learner
from sb3_rainbow.policies import CnnPolicy, MlpPolicy, MultiInputPolicy, RainbowPolicy, playing
from sb3_rainbow.policies.exploration import Exploration
from sb3_rainbow.policies.ez_greedy import EzGreedy
from sb3_rainbow.policies.q_values import QValues
from sb3_rainbow.policies.risk import Risk
from sb3_rainbow.saving import archives, buffers, checkpoints, models
from sb3_rainbow.schedules import RunPlan
from sb3_rainbow.targets import Target
from sb3_rainbow.training import configuring
from sb3_rainbow.training.diagnostics import Diagnostics
from sb3_rainbow.training.recorder import Recorder
from sb3_rainbow.training.rounds import Rounds

Observation = np.ndarray | dict[str, np.ndarray]

_FEWEST_TO_TRAIN_ON = 32  # In transitions, when a call ends before the buffer of a loaded model has refilled.


def _suggesting_names[**Arguments](constructor: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Python's own error for a misspelt keyword does not say which was meant."""

    @functools.wraps(constructor)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        refuse_unknown(kwargs, others=("policy", "env", "tensorboard_log", "verbose", "device", "_init_setup_model"))
        constructor(*args, **kwargs)

    return checked


class RainbowDQN(OffPolicyAlgorithm):
    """DQN with double Q-learning, dueling streams, C51, noisy layers, n-step returns and prioritised replay.

    A *transition* is one step of one env, a *vector step* is one step of every env, and an *update* is one gradient
    step. None means the policy's default, which may depend on the number of envs. Each hyperparameter is also an
    attribute. Whether it is given here or assigned later, it takes effect or is refused.

    :param policy: "MlpPolicy", "CnnPolicy", "MultiInputPolicy", "SnakePolicy", or a class
    :param env: a Gymnasium ``VectorEnv``, an SB3 ``VecEnv``, a single env or an id
    :param learning_rate: a constant, or a function of the share of the run that remains
    :param buffer_size: in transitions, over all envs
    :param learning_starts: transitions before the first update
    :param batch_size: transitions in each update
    :param tau: the share of the way that the target network moves at each copy
    :param gamma: the discount factor
    :param train_freq: vector steps between rounds of updates, or a pair such as ``(1, "episode")``
    :param gradient_steps: updates in each round; -1 for as many as the transitions just collected
    :param n_steps: steps of reward in each return; 1 turns n-step returns off
    :param target_update_gradient_steps: updates between copies to the target network
    :param double: let the online network choose the next action, and the target network value it
    :param dueling: learn the state's value and the actions' advantages apart
    :param noisy: explore with noisy layers; off: epsilon-greedy, drawn for each env
    :param distributional: learn the return's distribution (C51); off: its mean, under a Huber loss
    :param prioritized: replay transitions in proportion to their loss
    :param head: what the outputs mean, in place of ``distributional``: a name, a class or an instance
    :param target: what the outputs are trained towards, in place of ``double``; given as ``head`` is
    :param exploration: how actions are picked in training; given as ``head`` is
    :param risk: ranks actions by more than their mean return; given as ``head`` is
    :param use_masking: never take, or bootstrap from, an action that the env's masks forbid
    :param n_atoms: points in the head's distribution, by default 51. With SnakePolicy, stating them selects C51.
    :param v_min: the support's low end; None fits it to the returns as training goes
    :param v_max: the support's high end; None likewise
    :param alpha: the exponent on priorities
    :param beta_initial: where the importance weights' exponent starts, on its way to 1
    :param beta_anneal_steps: updates until beta is 1; by default 100,000, or all those of ``planned_timesteps``
    :param planned_timesteps: the whole budget in transitions, for schedules to follow over several ``learn()`` calls
    :param exploration_fraction: the share of the run over which epsilon falls; by default it takes 2,000 updates
    :param exploration_initial_eps: where epsilon starts. Any of the three turns epsilon on beside noisy layers.
    :param exploration_final_eps: where epsilon ends
    :param max_grad_norm: longer gradients are scaled down to this length
    :param replay_buffer_class: any class with the interface of SB3's ``ReplayBuffer``
    :param replay_buffer_kwargs: for that class
    :param policy_kwargs: for the policy: see :class:`~sb3_rainbow.policies.RainbowPolicy`
    :param stats_window_size: episodes in the log's means; by default 100, or one for each env if that is more
    :param seed: for the weights, the envs and every random choice
    :param cuda_graph: on a CUDA device, replay acting and updates as CUDA graphs, wherever that gives the same result
    :param replay_ratio: transitions trained on for each one collected; sets ``train_freq`` and ``gradient_steps``
    :param compile: run acting and updates under ``torch.compile``, which is faster once it has compiled
    :param target_update_interval: transitions between copies to the target network, as in SB3's DQN
    :param averaged_updates: ``predict`` plays an average of the weights over about this many updates; 1 for the latest
    :param cut_n_steps: end each n-step return before an exploratory move, so that it does not learn that move's cost
    :param search_updates: how slowly the default agent's random moves thin out; 0 stops them once rewards differ
    :param optimize_memory_usage: store each observation once. The built-in buffers always do.
    :param tensorboard_log: a folder for TensorBoard's log
    :param verbose: 1 prints the log
    :param device: for the networks; "auto" takes a CUDA device if there is one
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    predicts_mixed_modes = True  # For evaluate: predict takes a flag for each row.
    policy: RainbowPolicy
    policy_class: type[RainbowPolicy]
    action_space: spaces.Discrete
    replay_buffer: Any
    env: Any
    _last_obs: Any
    _is_built = False

    @_suggesting_names
    def __init__(
        self,
        policy: str | type[RainbowPolicy],
        env: GymEnv | VectorEnv | str | None,
        learning_rate: float | Schedule | None = None,
        buffer_size: int | None = None,
        learning_starts: int | None = None,
        batch_size: int | None = None,
        tau: float = 1.0,
        gamma: float | None = None,
        train_freq: int | tuple[int, str] | None = None,
        gradient_steps: int | None = None,
        n_steps: int | None = None,
        target_update_gradient_steps: int | None = None,
        double: bool = True,
        dueling: bool = True,
        noisy: bool = True,
        distributional: bool = True,
        prioritized: bool = True,
        head: str | type[Head] | Head | None = None,
        target: str | type[Target] | Target | None = None,
        exploration: str | type[Exploration] | Exploration | None = None,
        risk: str | type[Risk] | Risk | None = None,
        use_masking: bool = False,
        n_atoms: int | None = None,
        v_min: float | None = None,
        v_max: float | None = None,
        alpha: float | None = None,
        beta_initial: float | None = None,
        beta_anneal_steps: int | None = None,
        planned_timesteps: int | None = None,
        exploration_fraction: float | None = None,
        exploration_initial_eps: float | None = None,
        exploration_final_eps: float | None = None,
        max_grad_norm: float = 10.0,
        replay_buffer_class: type | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        stats_window_size: int | None = None,
        seed: int | None = None,
        cuda_graph: bool = True,
        replay_ratio: float | None = None,
        *,
        compile: bool = False,
        target_update_interval: int | None = None,
        averaged_updates: int = 1000,
        cut_n_steps: bool | None = None,
        search_updates: int = 1000,
        optimize_memory_usage: bool = False,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        arguments = locals()
        settings = Hyperparameters(**{name: arguments[name] for name in NAMES})
        if isinstance(env, str):
            env = as_vec_env(env, monitor=True)  # Unlike SB3's, this one remembers its id.
        super().__init__(
            policy,
            env,  # type: ignore[arg-type]
            learning_rate=0.0,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            support_multi_env=True,
            sde_support=False,
        )
        self.adopt_hyperparameters(settings)
        self.defaulted: set[str] = set()  # The hyperparameters that were left at None.
        self.architecture: dict[str, Any] = {}  # The policy's arguments, with its defaults filled in.
        self.plan = RunPlan()
        self.has_learned = False
        self.is_learning = False
        self.checkpoint_extra: Any = None
        self._stated_task: Task | None = None
        self.is_seeded = False
        self._is_mid_step = False  # The envs have stepped, and the buffer does not have that step yet.
        self._logs_by_steps = False
        if _init_setup_model:
            self._setup_model()

    # The loop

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
        :param reset_num_timesteps: False carries on with the unfinished episodes and the count of steps
        """
        total_timesteps = checks.whole_number("total_timesteps", total_timesteps, 0)
        self._start_run(total_timesteps, is_new=reset_num_timesteps)
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        self.recorder.read_first_masks()
        self._logs_by_steps = log_interval == "auto"
        episodes_per_log = None if log_interval == "auto" else log_interval
        self.is_learning = True
        try:
            with self._training_conditions():
                callback.on_training_start(locals(), globals())
                goes_on = True
                while goes_on and self.num_timesteps < total_timesteps:
                    goes_on = self._collect_and_train(total_timesteps, callback, episodes_per_log)
                if replay.stored(self.replay_buffer) >= _FEWEST_TO_TRAIN_ON:
                    self._make_owed_updates()
        finally:
            if self._is_mid_step:  # The next learn() must reset the env.
                self._last_obs = None
            self._is_mid_step = False
            self.is_learning = False
        require_finite_weights(self.policy.q_net)
        callback.on_training_end()
        if self._logs_by_steps and self.diagnostics.logged_at != self.plan.timesteps:
            self.dump_logs()
        return self

    # Not the parent's, which would mark an episode's end in a way that only SB3's buffers have.
    _setup_learn = BaseAlgorithm._setup_learn

    def _start_run(self, timesteps: int, is_new: bool) -> None:
        if self.env is None:
            raise ValueError("This model has no env to learn from: use load(path, env) or set_env(env).")
        settings = self.hyperparameters
        buffer = self.replay_buffer
        self._connect_to_env()
        if not self.is_seeded:
            self.set_random_seed(settings.seed)
        replay.set_returns(buffer, settings.gamma, settings.n_steps)
        self.rounds.note_buffer(buffer)
        warm_up = max(0, self._warm_up_left())
        self.plan.lay_out(settings, timesteps, self.n_envs, self._n_updates, warm_up, is_new)
        self._current_progress_remaining = self.plan.progress_remaining

        self._stats_window_size = settings.stats_window_size or max(100, self.n_envs)
        self.ep_info_buffer = deque(self.ep_info_buffer or (), self._stats_window_size)
        self.ep_success_buffer = deque(self.ep_success_buffer or (), self._stats_window_size)
        if is_new or self._last_obs is None:
            replay.end_episodes(buffer)
            self.diagnostics.start_episodes(self.n_envs)
            self.actor.masks = None
        self.diagnostics.start_interval(self.plan.timesteps)

    def _connect_to_env(self) -> None:
        settings = self.hyperparameters
        if settings.train_freq.unit is TrainFrequencyUnit.EPISODE and self.n_envs > 1:
            raise ValueError(f"train_freq in episodes needs one env, and there are {self.n_envs}: count it in steps.")
        require_readable_observations(self.policy, self.env)
        self.recorder = Recorder(self.env, self.actor, settings.use_masking)

    def _warm_up_left(self) -> int:
        """The transitions still to come with no update, or below 0. A loaded model has had its warm-up."""
        seen = max(self.plan.timesteps, replay.stored(self.replay_buffer))
        return replay.warm_up(self.replay_buffer, self.hyperparameters.learning_starts) - seen

    def _collect_and_train(self, total_timesteps: int, callback: Any, log_interval: int | None) -> bool:
        """Returns whether to go on. Rounds follow the model's own count of steps, so a budget can end anywhere."""
        frequency, unit = self.hyperparameters.train_freq
        already_collected = 0
        count = frequency
        if unit is TrainFrequencyUnit.STEP:
            already_collected = self.plan.timesteps // self.n_envs % frequency
            steps_in_budget = math.ceil((total_timesteps - self.num_timesteps) / self.n_envs)
            count = min(frequency - already_collected, steps_in_budget)
        rollout = self.collect_rollouts(
            self.recorder.stepped_env, callback, TrainFreq(count, unit), self.replay_buffer, log_interval=log_interval
        )

        settings = self.hyperparameters  # A callback may have changed them.
        round_is_due = rollout.continue_training and already_collected + count == frequency
        if round_is_due and self._warm_up_left() < 0:
            transitions = rollout.episode_timesteps + already_collected * self.n_envs
            self.plan.owed_updates += transitions if settings.gradient_steps < 0 else settings.gradient_steps
            # A loaded model's buffer starts empty. Its updates wait for that to refill, or for the call to end.
            if replay.stored(self.replay_buffer) > replay.warm_up(self.replay_buffer, settings.learning_starts):
                self._make_owed_updates()
        return rollout.continue_training

    def _make_owed_updates(self) -> None:
        updates = self.plan.owed_updates
        self.plan.owed_updates = 0
        if updates:
            self.train(updates, self.hyperparameters.batch_size)

    def train(self, gradient_steps: int, batch_size: int) -> None:
        """Make a round of updates from the replay buffer."""
        settings = self.hyperparameters
        with nullcontext() if self.is_learning else self._training_conditions():
            self.executor.set_learning_rate(self.current_learning_rate)
            if self._n_updates == 0:
                self.rounds.fit_backgrounds(self._replay())
            self._refresh_executor()
            if self.is_learning and self._acts_by_network():
                self.actor.request_preferences()
            self.rounds.note_buffer(self.replay_buffer)
            chunk_updates = self.rounds.lay_out(gradient_steps, batch_size, settings.target_period(self.n_envs))
            for _ in range(gradient_steps // chunk_updates):
                if settings.prioritized:
                    self.replay_buffer.beta = self.beta
                self.rounds.train_on_chunk(self._replay(), settings, self._n_updates)
                self._n_updates += chunk_updates
                self.search.note_updates(chunk_updates)
                self.has_learned = True
        if not self.is_learning:
            self.write_priorities()

    def write_priorities(self) -> None:
        """Give the buffer the priorities from the last updates, which otherwise wait for the next."""
        if self.replay_buffer is not None:
            self.rounds.note_buffer(self.replay_buffer)
            self.rounds.write_priorities(self._replay())

    def _replay(self) -> replay.Replay:
        settings = self.hyperparameters
        return replay.Replay(
            self.replay_buffer,
            self._vec_normalize_env,
            settings.gamma,
            settings.n_steps,
            settings.prioritized,
            settings.use_masking,
        )

    def _refresh_executor(self) -> None:
        parts = [self.learner, self.learner.target, self.policy.risk]
        self.executor.refresh([part for part in parts if part is not None])

    def discard_prepared_work(self) -> None:
        """Call this after changing the weights in mid-run. The next few targets and actions are worked out ahead."""
        self.rounds.discard_prepared()
        self.actor.pending_preferences = None

    @contextmanager
    def _training_conditions(self) -> Iterator[None]:
        with self.sharing_cores(), repeatable_convolutions():
            yield

    def sharing_cores(self) -> AbstractContextManager[None]:
        """Inside this, the model puts a second core to work in its own way, and not through torch's threads."""
        if not devices.is_host(self.device):  # The cores are left to the env's and the buffer's kernels.
            return nullcontext()
        return two_sides(self.policy.has_large_operations(self.hyperparameters.batch_size))

    # One vector step

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, train_freq: TrainFreq, *_: Any, log_interval: int | None = None
    ) -> RolloutReturn:
        """Step the envs and store what happens. SB3's own loop visits every env in Python at every step."""
        num_collected_steps = 0
        num_collected_episodes = 0
        callback.on_rollout_start()
        while should_collect_more_steps(train_freq, num_collected_steps, num_collected_episodes):
            # Callbacks read these variables by SB3's names.
            replay_buffer = self.replay_buffer
            actions, buffer_actions = self._sample_action()
            new_obs, rewards, dones, infos = env.step(actions)
            self.num_timesteps += self.n_envs
            num_collected_steps += 1
            callback.update_locals(locals())
            if not callback.on_step():
                return RolloutReturn(num_collected_steps * self.n_envs, num_collected_episodes, False)

            self._store_transition(replay_buffer, buffer_actions, new_obs, rewards, dones, infos)
            num_collected_episodes += self._count_episodes(dones, infos, log_interval)
            self._on_step()
        callback.on_rollout_end()
        return RolloutReturn(num_collected_steps * self.n_envs, num_collected_episodes, True)

    def _sample_action(self, *_: Any, **__: Any) -> tuple[np.ndarray, np.ndarray]:
        self._is_mid_step = True
        if self._acts_by_network():
            if self.actor.pending_preferences is None:
                self._refresh_executor()
            exploration = self.hyperparameters.chosen_exploration()
            actions = self.actor.actions(exploration, self.exploration_rate, self._search_epsilon())
        elif self._is_warming_up():
            actions = self.actor.random_actions()
        else:
            actions = self.actor.held_random_actions()
        actions = actions + self.action_space.start
        return actions, actions

    def _search_epsilon(self) -> float:
        settings = self.hyperparameters
        return self.search.epsilon(settings.search_updates) if settings.searches_for_a_first_reward else 0.0

    def _is_warming_up(self) -> bool:
        return not self.has_learned and self._warm_up_left() > 0

    def _acts_by_network(self) -> bool:
        is_searching = self.hyperparameters.searches_for_a_first_reward and not self.search.is_over
        return not (is_searching or self._is_warming_up())

    def _count_episodes(self, dones: np.ndarray, infos: Sequence[dict[str, Any]], log_interval: int | None) -> int:
        """Note the episodes that the step ended, and return their number."""
        ended = [infos[env] for env in dones.nonzero()[0].tolist()]
        if ended:
            self._update_info_buffer(ended, np.ones(len(ended), bool))
            before = self._episode_num
            self._episode_num += len(ended)
            if log_interval is not None and passes_a_multiple(before, self._episode_num, log_interval):
                self.dump_logs()
        return len(ended)

    def _store_transition(
        self, _: Any, actions: np.ndarray, new_obs: Any, rewards: np.ndarray, dones: np.ndarray, infos: Sequence[Any]
    ) -> None:
        raw_obs, step = self.recorder.raw(new_obs, replay.Step(actions, rewards, dones, infos))
        if self.hyperparameters.cut_n_steps:
            replay.cut_windows(self.replay_buffer, self.actor.explores, is_required="cut_n_steps" not in self.defaulted)
        self.recorder.record(self.replay_buffer, self._last_original_obs, raw_obs, new_obs, step)
        self._last_original_obs = raw_obs
        self.diagnostics.note_step(step.rewards, dones)
        self.plan.advance(self.n_envs)
        self._current_progress_remaining = self.plan.progress_remaining
        self._is_mid_step = False

    def _on_step(self) -> None:
        settings = self.hyperparameters
        timesteps = self.plan.timesteps
        if settings.target_update_interval is not None:
            period = max(settings.target_update_interval // self.n_envs, 1)  # In vector steps, as SB3's DQN counts.
            if timesteps // self.n_envs % period == 0:
                self.policy.update_target(settings.tau)
        if self._logs_by_steps and self.plan.log_is_due(self.n_envs):
            self.dump_logs()

    def dump_logs(self) -> None:
        figures = self.diagnostics.take(self.replay_buffer, self.plan.timesteps)
        figures["train/learning_rate"] = self.current_learning_rate
        if self.hyperparameters.prioritized:
            figures["train/beta"] = self.beta
        if self.hyperparameters.uses_epsilon:
            figures["rollout/exploration_rate"] = self.exploration_rate
        if self.hyperparameters.searches_for_a_first_reward:
            figures["rollout/search_epsilon"] = self._search_epsilon()
        for key, value in figures.items():
            self.logger.record(key, value)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        super().dump_logs()

    # Playing

    def predict(
        self,
        observation: Observation,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool | np.ndarray = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """Actions for one observation, or for a batch of them.

        :param deterministic: play the best action with no noise; otherwise explore as in training, with each game's
            own noise. An array gives a flag for each row.
        :param action_masks: True for the actions that may be taken
        """
        batch, is_batch = self.policy.obs_to_tensor(observation)
        explores = np.logical_not(deterministic)
        values = playing.action_values(self.policy, batch, explores)
        use_masking = self.hyperparameters.use_masking
        masks = masks_for_predict(observation, action_masks, values.shape, use_masking, episode_start)
        if masks is not None:
            values = np.where(masks, values, -np.inf)
        exploration = self.hyperparameters.chosen_exploration()
        actions = playing.choose(values, explores, exploration, self.exploration_rate) + self.action_space.start
        return (actions if is_batch else actions.reshape(())), state

    def q_values(self, observation: Observation) -> np.ndarray:
        """Expected returns with no noise, in shape (n, actions)."""
        return playing.q_values(self.policy, observation)

    def return_distribution(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        """Returns, and their probabilities in shape (n, actions, atoms).

        The returns have that shape too, or (atoms,) if the head has one support for all.
        """
        values, probabilities = playing.distribution(self.policy, observation)
        if values.shape[-1] == 1:
            raise ValueError("This head has no distribution, as with distributional=False: use q_values().")
        return (values[0, 0] if isinstance(self.policy.head, SupportHead) else values), probabilities

    @property
    def q_net(self) -> QValues:
        """As in SB3's DQN: a module from tensors of observations to the Q-values that ``predict`` goes by."""
        return QValues(self.policy, self.policy.playing_network, self.policy.playing_head)

    @property
    def q_net_target(self) -> QValues:
        """The same for the target network."""
        return QValues(self.policy, self.policy.q_net_target, self.policy.target_head)

    # Settings and progress

    def __setattr__(self, name: str, value: Any) -> None:
        """Assigning to a hyperparameter configures the model."""
        is_setting = name in DECLARED or name in SB3_NAMES
        if is_setting and self._is_built:
            self.configure(**{name: value})
        elif is_setting and "hyperparameters" in vars(self):
            self.adopt_hyperparameters(replace(self.hyperparameters, **{name: value}))
        else:  # This includes the defaults that SB3's constructor assigns.
            super().__setattr__(name, value)

    def adopt_hyperparameters(self, settings: Hyperparameters) -> None:
        """Each is also a plain attribute, where trackers such as Weights & Biases look for it."""
        self.hyperparameters = settings
        vars(self).update(vars(settings))

    def configure(self, **changes: Any) -> None:
        """Change hyperparameters. If one is refused, none is changed."""
        configuring.configure(self, changes)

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
    def current_learning_rate(self) -> float:
        rate = self.hyperparameters.learning_rate
        return float(rate(self.plan.progress_remaining)) if callable(rate) else rate

    @property
    def lr_schedule(self) -> Schedule:
        return FloatSchedule(self.hyperparameters.learning_rate)

    @lr_schedule.setter
    def lr_schedule(self, schedule: Schedule) -> None:
        self.configure(learning_rate=schedule)

    @property
    def search(self) -> EzGreedy:
        """The default agent's random moves. Its ``is_over`` says whether a first signal has come."""
        return self.actor.search

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed everything from hashes of ``seed``, since game ``i`` plays its env seed plus ``i``."""
        if seed is None:
            return
        # The step count keeps a loaded model from replaying the games that it began with.
        global_seed, env_seed = np.random.SeedSequence([seed, self.plan.timesteps]).generate_state(2).tolist()
        generators.seed_all(global_seed)
        self.action_space.seed(global_seed)
        if hasattr(self.replay_buffer, "reseed"):
            self.replay_buffer.reseed(self._buffer_seed(seed))
        if self.env is not None:
            # Fits 31 bits, as some envs require, and stays clear of the small seeds that evaluations use.
            self.env.seed(2**30 + env_seed % 2**29)
        self.is_seeded = True

    def _buffer_seed(self, seed: int) -> int:
        return int(np.random.SeedSequence([seed, self.plan.timesteps, 1]).generate_state(1)[0])

    # The env

    @property  # type: ignore[no-redef]
    def _last_obs(self) -> Any:
        """SB3's name for what the training envs show now."""
        return self.actor.observations

    @_last_obs.setter
    def _last_obs(self, observations: Any) -> None:
        if self._is_built:
            self.actor.observe(observations)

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

    def set_env(self, env: GymEnv | VectorEnv | str, force_reset: bool = True) -> None:
        """As in SB3. If the model's observations are normalised and this env's are not, it gains the normaliser."""
        if env is not self.env:
            env = self._fitted(env)
        if self.is_learning and force_reset:
            raise ValueError("The env cannot be reset inside learn(): call set_env between two learn() calls.")
        if self.replay_buffer is not None and env.num_envs != self.n_envs:
            raise ValueError(f"The model has {self.n_envs} envs: to change their number, use load(path, env).")
        self._adopt(env)
        if self.is_learning:
            self._connect_to_env()
        if force_reset:
            self._last_obs = None
        if self.replay_buffer is None:
            self.replay_buffer = self.make_buffer(self.hyperparameters)

    def _fitted(self, env: Any) -> VecEnv:
        task = self.task
        fitted = task.complete(as_vec_env(env, monitor=True), self.observation_space)
        if fitted.action_space != self.action_space:
            raise ValueError(f"Action spaces do not match: {self.action_space} != {fitted.action_space}")
        suits_the_buffer = self.replay_buffer is None or fitted.observation_space == self.observation_space
        if not (suits_the_buffer and self.policy.accepts(fitted.observation_space)):
            raise ValueError(f"Observation spaces do not match: {self.observation_space} != {fitted.observation_space}")
        normalising.start_from(fitted, task.statistics)
        return fitted

    def _adopt(self, env: Any) -> None:
        if env is not self.env:
            self.env = env
            self.observation_space = env.observation_space
            self._stated_task = None
            self._vec_normalize_env = unwrap_vec_normalize(env)
        if env.num_envs != self.n_envs:
            self.n_envs = env.num_envs
            self.configure(**dict.fromkeys(self.defaulted.intersection(PACING)))

    # Building

    _wrap_env = staticmethod(for_training)

    def _get_policy_from_name(self, policy_name: str) -> type[BasePolicy]:
        # The package exports SnakePolicy, which this module must not import.
        exported = [name for name in pkgutil.resolve_name("sb3_rainbow:__all__") if name.endswith("Policy")]
        names = dict.fromkeys([*self.policy_aliases, *exported])
        if policy_name not in names:
            raise ValueError(f"policy={policy_name!r} is unknown: use one of {', '.join(names)}.")
        return self.policy_aliases.get(policy_name) or pkgutil.resolve_name(f"sb3_rainbow:{policy_name}")

    def _setup_model(self) -> None:
        # Not the parent's, which cannot give a custom buffer n_steps, and allocates one even for inference.
        if not hasattr(self, "action_space"):
            raise ValueError("RainbowDQN needs an env: pass one, or use RainbowDQN.load().")
        if not issubclass(self.policy_class, RainbowPolicy):
            raise TypeError(f"{self.policy_class} is not a Rainbow policy: subclass sb3_rainbow.MlpPolicy.")
        if not self.architecture:  # A new model. A loaded one has its defaults, and leaves the generators alone.
            self.defaulted = {name for name in NAMES if getattr(self.hyperparameters, name) is None}
            defaults = self.policy_class.default_hyperparameters(self.n_envs, self.observation_space)
            self.adopt_hyperparameters(self.hyperparameters.for_a_new_model(defaults, self.n_envs))
            self.set_random_seed(self.hyperparameters.seed)
            if self.hyperparameters.compile:
                Executor.require_compiler()
        settings = self.hyperparameters
        arguments = settings.policy_arguments(self.policy_class) | self.architecture
        self.policy = self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **arguments)
        self.policy.to(self.device)
        self.architecture = self.policy.architecture()
        self.executor = Executor(self.policy, settings.cuda_graph, settings.compile)
        self.learner = Learner(self.policy, settings.chosen_target(), settings.max_grad_norm)
        self.actor: Actor = Actor(self.policy, self.executor)  # type: ignore[assignment]
        self.diagnostics = Diagnostics(self.policy)
        self.rounds = Rounds(self.learner, self.executor, self.diagnostics)
        self._is_built = True
        if self.env is not None:
            self.replay_buffer = self.make_buffer(settings)

    def make_buffer(self, settings: Hyperparameters, size: int | None = None) -> Any:
        """A new, empty replay buffer for the model's env.

        :param size: in transitions, in place of the settings' ``buffer_size``
        """
        offered = {"device": self.device, "n_envs": self.n_envs, "n_steps": settings.n_steps, "gamma": settings.gamma}
        offered["optimize_memory_usage"] = settings.optimize_memory_usage
        offered["stacking"] = stacking_of(self.env)
        if settings.prioritized:
            offered["alpha"] = settings.alpha
        if settings.seed is not None:
            offered["seed"] = self._buffer_seed(settings.seed)
        return replay.make_buffer(
            settings.replay_buffer_class,
            settings.prioritized,
            size or settings.buffer_size,
            self.observation_space,
            self.action_space,
            offered=offered,
            **settings.replay_buffer_kwargs or {},
        )

    # Files. Like all of SB3's, these run code when loaded.

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []

    def save(self, path: Any, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save the networks, the optimiser, the settings and the task. A failed write leaves an older file whole."""
        archives.write(path, models.archive_of(self, exclude or (), include or ()))

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: Any = "auto") -> None:
        """As in SB3: take the weights and the optimiser's state from a model's file, or from ``get_parameters()``.

        The weights count as trained, so the model plays by them at once, with no random warm-up or random moves.
        """
        is_dict = isinstance(load_path_or_dict, dict)
        parameters = load_path_or_dict if is_dict else archives.read(load_path_or_dict).parameters
        super().set_parameters(parameters, exact_match)
        self.policy.set_range(self.hyperparameters.v_min, self.hyperparameters.v_max)
        configuring.pass_on_settings(self)
        self.discard_prepared_work()
        self.has_learned = True
        self.search.stop()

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
        model = models.load(cls, path, device, custom_objects or {}, kwargs, print_system_info)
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
        self.write_priorities()
        buffers.load_into(self, path)
        self.discard_prepared_work()

    def save_checkpoint(self, path: File, extra: Any = None) -> None:
        """Save all that an exact resume needs in one file, which :meth:`load` also opens.

        Call it outside ``learn()`` or from a callback's ``_on_rollout_start``.

        :param extra: anything of the caller's, which comes back as ``model.checkpoint_extra``
        """
        checkpoints.save(self, path, extra)

    @classmethod
    def load_checkpoint(
        cls, path: File, env: Any, device: th.device | str = "auto", custom_objects: dict[str, Any] | None = None
    ) -> Self:
        """Restore a run into a new ``env`` like the original. This also sets the global random generators.

        Carry on with ``learn(model.remaining_timesteps, reset_num_timesteps=False)``.

        :param custom_objects: settings to use in place of the saved ones, such as a lambda that another version of
            Python saved
        """
        return checkpoints.load(cls, path, env, device, custom_objects or {})
