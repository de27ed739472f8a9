import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as wrappers
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from toy_envs import Counters, snakes, tiny_model

from sb3_rainbow import GymnasiumVecEnv, evaluate

ID = "Snake-6x6-v0"


def rollout(env, steps=60):
    env.seed(4)
    rng = np.random.default_rng(0)
    return env.reset(), [env.step(rng.integers(env.action_space.n, size=env.num_envs)) for _ in range(steps)]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", ["native", "sync", "reused arrays", "wrapped"])
def test_equals_sb3s_own_vec_env(mode, kind):
    limits = {"max_episode_steps": 5, "starvation_steps": 4}
    if kind in ("native", "wrapped"):
        env = snakes(5, autoreset_mode=mode, **limits)
        env = wrappers.RecordEpisodeStatistics(env) if kind == "wrapped" else env
    else:
        env = gym.make_vec(ID, 5, "sync", {"autoreset_mode": mode, "copy": kind == "sync"}, **limits)
    first, steps = rollout(GymnasiumVecEnv(env))
    expected_first, expected_steps = rollout(DummyVecEnv([lambda: Monitor(gym.make(ID, **limits))] * 5))
    np.testing.assert_array_equal(first, expected_first)
    for step, expected in zip(steps, expected_steps, strict=True):
        for info in (*step[3], *expected[3]):
            info.get("episode", {}).pop("t", None)
        np.testing.assert_equal(step, expected)


@pytest.mark.parametrize("normalised", [False, True])
def test_cartpole_vector_env_gives_only_real_transitions(normalised):
    env = inner = gym.make_vec("CartPole-v1", 6)
    if normalised:
        inner = wrappers.NormalizeObservation(env)
        inner.update_running_mean, inner.obs_rms.mean[:], inner.obs_rms.var[:] = False, 1, 4
        env = wrappers.RecordEpisodeStatistics(inner)

    def raw(observation):
        return observation * 2 + 1 if normalised else observation

    (previous, steps), lengths = rollout(GymnasiumVecEnv(env), 150), []
    for observations, rewards, dones, infos in steps:
        reached = np.array(
            [info.get("terminal_observation", row) for row, info in zip(observations, infos, strict=True)]
        )
        # Euler's step: the cart moves by its old velocity.
        np.testing.assert_allclose(raw(reached)[:, 0], raw(previous)[:, 0] + 0.02 * raw(previous)[:, 1], atol=1e-5)
        assert (rewards == 1).all() and (abs(raw(observations[dones])) <= 0.0501).all()
        lengths += [info["episode"]["l"] for info in infos if "episode" in info]
        previous = observations
    assert len(lengths) > 20 and min(lengths) >= 8


@pytest.mark.parametrize("prioritized", [False, True])
def test_idle_steps_of_an_env_without_partial_resets_never_reach_replay(prioritized):
    model = tiny_model(Counters(), n_steps=1, prioritized=prioritized).learn(300)
    batch = model.replay_buffer.sample(2000)
    assert (batch.rewards == 1).all() and (batch.next_observations == batch.observations + 1).all()
    assert {(episode["r"], episode["l"]) for episode in model.ep_info_buffer} == {(2, 2), (3, 3), (4, 4)}
    with pytest.raises(ValueError, match="cannot reset single games"):
        GymnasiumVecEnv(Counters())


def test_an_unknown_env_that_honours_masks_is_accepted():
    env = snakes()
    del env.metadata["partial_reset"]
    assert not GymnasiumVecEnv(env).has_idle_steps


@pytest.mark.parametrize("mode", ["vector_entry_point", "sync", "async"])
def test_attributes_and_masks(mode):
    env, single = GymnasiumVecEnv(gym.make_vec(f"snake_gym:{ID}", 3, mode)), gym.make(ID)
    env.seed(0), env.reset(), single.reset(seed=2)
    assert env.has_attr("action_masks") and not env.has_attr("nothing")
    assert np.stack(env.env_method("action_masks")).shape == (3, 3)
    np.testing.assert_array_equal(env.env_method("action_masks", indices=2), [single.unwrapped.action_masks()])
    with pytest.raises(AttributeError):
        env.get_attr("nothing")
    env.close()


def test_evaluate_policy_counts_real_episodes():
    env = GymnasiumVecEnv(gym.make_vec("CartPole-v1", 4))
    rewards, lengths = evaluate_policy(tiny_model(), env, 12, return_episode_rewards=True)
    assert rewards == lengths and len(rewards) == 12 and min(rewards) >= 8


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("where", ["single", "vector"])
def test_the_users_statistics_stay_true_under_clipping(where, mode):
    own = [gym.wrappers.RecordEpisodeStatistics] if where == "single" else []
    env = gym.make_vec("CartPole-v1", 5, "sync", {"autoreset_mode": mode}, own)
    recorder = env.envs[0] if where == "single" else (env := wrappers.RecordEpisodeStatistics(env, 1000))
    adapter, lengths, seen = GymnasiumVecEnv(wrappers.ClipReward(env, 0, 0.5)), np.zeros(5), []
    for _, _, dones, infos in rollout(adapter, 200)[1]:
        lengths += 1
        for game in np.flatnonzero(dones):
            assert infos[game]["episode"]["r"] == infos[game]["episode"]["l"] == lengths[game]
            seen += [lengths[game]] if where == "vector" or game == 0 else []
        lengths[dones] = 0
    assert list(recorder.return_queue) == seen and len(seen) > 3


def test_lazy_infos_are_the_same_infos():
    eager, lazy = (rollout(GymnasiumVecEnv(snakes(5), lazy_infos=flag))[1] for flag in (False, True))
    for (*_, expected), (*_, infos) in zip(eager, lazy, strict=True):
        for info in (*expected, *infos):
            info.get("episode", {}).pop("t", None)
        np.testing.assert_equal(
            [len(infos), infos[-1], infos[1:3], list(infos)], [5, expected[-1], expected[1:3], expected]
        )


def test_the_envs_own_mode_outranks_shared_metadata_and_stays_as_it_was():
    env = snakes(3, autoreset_mode="SameStep")
    env.metadata["autoreset_mode"] = AutoresetMode.NEXT_STEP  # As when a second ale-py env overwrites it.
    del env.metadata["partial_reset"]
    assert all(
        "terminal_observation" in infos[game] and infos[game]["outcome"]
        for *_, dones, infos in rollout(GymnasiumVecEnv(env))[1]
        for game in np.flatnonzero(dones)
    )
    rollout(GymnasiumVecEnv(env := snakes(3)))
    assert env.autoreset_mode is AutoresetMode.NEXT_STEP


def test_an_env_whose_own_spaces_are_unbatched():
    env = Counters()
    env.observation_space, env.action_space, env.spec = env.single_observation_space, env.single_action_space, object()
    assert evaluate(tiny_model(env).learn(60), n_games=3).noise_off.scores.tolist() == [2, 3, 4]


def test_an_env_or_wrapper_whose_step_was_replaced_trains_as_one_whose_step_was_not():
    def buffer_of(is_watched):
        games = snakes(observation="features")
        env = VecNormalize(GymnasiumVecEnv(games), clip_obs=1e9)
        if is_watched:  # As profilers and mocks do.
            games.step, env.step_wait = games.step, env.step_wait
        return tiny_model(env, gradient_steps=0).learn(400).replay_buffer

    th.testing.assert_close(buffer_of(True).sample(500)[:5], buffer_of(False).sample(500)[:5], atol=1e-4, rtol=0)
