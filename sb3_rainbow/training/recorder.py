"""From what a vector step gave to what replay keeps, and to what the actor sees next."""

from typing import Any

from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_rainbow.actor import Actor
from sb3_rainbow.buffers import replay
from sb3_rainbow.buffers.codecs import ArrayCodec, is_binary
from sb3_rainbow.envs.masks import MaskReader
from sb3_rainbow.envs.stepping import for_collecting, idle_games


class Recorder:
    """Stores the steps of one env. The buffer gets the env's own values, and the actor those of any VecNormalize.

    Step ``stepped_env``, whose infos have all that this needs.
    """

    def __init__(self, env: VecEnv, actor: Actor, use_masking: bool) -> None:
        self.stepped_env = for_collecting(env, use_masking)
        self._env = env
        self._actor = actor
        self._normaliser = unwrap_vec_normalize(env)
        if self._normaliser is not None and self._normaliser.observation_space != env.observation_space:
            raise ValueError("A wrapper outside VecNormalize changes the observations: apply VecNormalize last.")
        self._mask_reader = MaskReader(env) if use_masking else None
        is_normalised = self._normaliser is not None and self._normaliser.norm_obs
        is_packed = is_binary(env.observation_space) and not is_normalised
        actor.codec = ArrayCodec(env.observation_space) if is_packed else None
        actor.n_envs = env.num_envs

    def read_first_masks(self) -> None:
        """Call this once the envs have been reset, or restored."""
        if self._mask_reader is not None and self._actor.masks is None:
            self._actor.masks = self._mask_reader.current(self._actor.observations)

    def raw(self, observations: Any, step: replay.Step) -> tuple[Any, replay.Step]:
        """The latest observations and step, as the env itself gave them."""
        if self._normaliser is None:
            return observations, step
        return self._normaliser.get_original_obs(), step._replace(rewards=self._normaliser.get_original_reward())

    def record(self, buffer: Any, raw_before: Any, raw_after: Any, observations: Any, step: replay.Step) -> None:
        """:param raw_before: the env's own observations before the step, if there is a VecNormalize
        :param observations: what the actor is to see next
        """
        actor = self._actor
        finals = self._final_observations(step)
        if actor.codec is not None and replay.takes_bits(buffer):
            bits_before = actor.bits()
            actor.observe(observations)
            replay.add_packed_step(buffer, bits_before, actor.bits(), finals, step)
        else:
            before = actor.observations if self._normaliser is None else raw_before
            replay.add_step(buffer, before, raw_after, finals, step)
            actor.observe(observations)
        self._record_masks(buffer, step)

        rewards = step.rewards
        idle = idle_games(self._env)
        if idle is not None:  # These envs spent the step on a reset.
            replay.discard_newest(buffer, idle.nonzero()[0])
            rewards = rewards[~idle]
        actor.search.note(rewards, step.dones, step.infos)

    def _final_observations(self, step: replay.Step) -> dict[int, Any]:
        """Those of the episodes that the step ended, by env. The env has replaced them with new episodes' first."""
        finals = {}
        for env in step.dones.nonzero()[0].tolist():
            info = step.infos[env]
            final = info.get("terminal_observation")
            if final is not None and self._normaliser is not None:
                has_raw = "raw_terminal_observation" in info
                final = info["raw_terminal_observation"] if has_raw else self._normaliser.unnormalize_obs(final)
            if final is not None:
                finals[env] = final
        return finals

    def _record_masks(self, buffer: Any, step: replay.Step) -> None:
        if self._mask_reader is None:
            return
        before: Any = self._actor.masks
        self._actor.masks = self._mask_reader.current(self._actor.observations, step.dones, step.infos)
        reached = self._mask_reader.reached(before, self._actor.masks, step.dones, step.infos)
        replay.mask_newest(buffer, reached, before)
