import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from slow_snake import SlowSnake

from snake_gym import Outcome
from snake_gym.curricula import MixedSizes, SizeCurriculum, TimedCurriculum
from snake_gym.lanes import LaneShaping
from snake_gym.penalties import DeathPenalty
from snake_gym.restarts import LateRestarts

ID = "Snake-6x6-v0"


def games(n, **kwargs):
    return gym.make_vec(ID, n, **kwargs)


def round_a_cycle(env):
    """Moves that fill any board of even height, unless the snake starts against them."""
    state = env.unwrapped.get_state()
    row, column, height, width = (state[key].astype(int) for key in ("head_row", "head_column", "height", "width"))
    leftwards = np.where((column == 1) & (row < height - 1), 2, 3)
    along = np.where(row % 2, leftwards, np.where(column == width - 1, 2, 1))
    return np.minimum((np.where((column == 0) & (row > 0), 0, along) - state["heading"] + 1) % 4, 2)


def step(env, actions):
    result = env.step(actions)
    if env.metadata["autoreset_mode"] is AutoresetMode.DISABLED:
        return env.reset(options={"reset_mask": result[2] | result[3]})[0], *result[1:]
    return result


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_curriculum_moves_on_by_success_alone(mode):
    env = SizeCurriculum(games(8, autoreset_mode=mode), [4, (4, 6), 6], threshold=0.6, window=10)
    env.reset(seed=0)
    for _ in range(200):
        step(env, np.ones(8, int))
    assert env.level == 0 and env.success < 0.1 and (env.unwrapped.get_sizes() == 4).all()
    levels = []
    for _ in range(1500):
        step(env, round_a_cycle(env))
        levels.append(env.level)
    assert sorted(levels) == levels and set(levels) == {0, 1, 2}
    assert sorted(env.unwrapped.get_sizes().tolist()) == [[4, 4]] * 2 + [[4, 6]] * 2 + [[6, 6]] * 4


def test_a_timed_curriculum_moves_on_when_a_size_is_due_and_carries_its_clock():
    def curriculum():
        return TimedCurriculum(games(8), [4, (4, 6), 6], deadline=160)

    env = curriculum()
    env.reset(seed=0)
    levels = []
    for count in range(30):
        if count == 15:
            progress, env = env.get_progress(), curriculum()
            env.set_progress(progress)
            env.reset(seed=1)
        env.step(np.ones(8, int))
        levels.append(env.level)
    assert levels == [0] * 9 + [1] * 10 + [2] * 11


def test_games_from_given_positions_are_no_evidence():
    env = SizeCurriculum(games(2), [4, 6], threshold=0, window=1)
    env.reset(options={"body": [(0, 3), (0, 2), (0, 1), (0, 0)]})
    assert env.step([1, 1])[2].all() and env.level == 0
    env.reset(options={"body": [(0, 3), (0, 2), (0, 1)]})
    assert env.step([1, 1])[2].all() and env.level == 1


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_restarts_are_late_positions_from_play_on_the_same_board(mode, copy):
    env = LateRestarts(MixedSizes(games(8, autoreset_mode=mode, copy=copy), [4, 6]), 0.5, min_fill=0.6, capacity=16)
    env.reset(seed=0)
    seen, starts = set(), []
    for _ in range(900):
        boards, state = step(env, round_a_cycle(env))[0], env.unwrapped.get_state()
        for game, side in enumerate([4, 6] * 4):
            position = env.unwrapped.get_position(game)
            if state["steps"][game]:
                seen.add(str((side, position)))
                continue
            assert state["score"][game] == 0 and state["height"][game] == side
            assert (boards[game, :, :side, :side] == SlowSnake(position, side, side).board()).all()
            starts.append(len(position["body"]) > 3)
            assert not starts[-1] or (str((side, position)) in seen and len(position["body"]) >= 0.6 * side**2)
    assert 0.25 < np.mean(starts) < 0.6
    assert len(set(state["stream"])) == 8


def stack():
    curriculum = SizeCurriculum(games(8), [4, 6], threshold=0.5, window=20)
    restarts = LateRestarts(LaneShaping(curriculum, phase_in_steps=5000), capacity=8)
    return DeathPenalty(restarts, [(0, 0), (5000, 5)])


def play(env, steps):
    return [env.step(round_a_cycle(env)) for _ in range(steps)]


def test_a_stack_resumes_exactly():
    env, twin = stack(), stack()
    env.reset(seed=0)
    play(env, 100)
    state, curriculum = env.get_state(), twin.env.env.env
    expected = play(env, 500)
    twin.set_state(state)
    assert curriculum.level == 0
    np.testing.assert_equal(play(twin, 500), expected)
    assert curriculum.level == 1
    with pytest.raises(ValueError, match="not a state of DeathPenalty"):
        twin.set_state(env.unwrapped.get_state())


def test_progress_carries_a_stack_on_with_new_games():
    def layers(env):
        return [env, env.env, env.env.env, env.env.env.env]

    env, twin = stack(), stack()
    env.reset(seed=0)
    play(env, 600)
    for old, new in zip(layers(env), layers(twin), strict=True):
        new.set_progress(old.get_progress())
    twin.reset(seed=1)
    death, restarts, lanes, curriculum = layers(twin)
    assert (death.penalty, lanes.get_progress()) == (4.8, {"steps": 4800})
    assert (curriculum.level, curriculum.success) == (1, layers(env)[3].success)
    assert sorted(twin.unwrapped.get_sizes()[:, 0]) == [4] * 4 + [6] * 4
    assert len(restarts.get_progress()["links"]) == 8
    np.testing.assert_equal(restarts.get_progress(), env.env.get_progress())
    assert any(twin.reset()[0][:, 3:, :4, :4].sum(axis=(1, 2, 3)).max() > 3 for _ in range(9))


def test_a_seed_repeats_the_restarts():
    env, runs = LateRestarts(games(8, height=4, width=4)), []
    for _ in range(2):
        env.reset(seed=0)
        runs.append(play(env, 300))
    np.testing.assert_equal(*runs)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_only_deaths_pay_the_penalty_of_their_time(mode):
    rules = {"height": 4, "width": 4, "autoreset_mode": mode, "death_reward": -2}
    env, plain = DeathPenalty(games(10, **rules), [(100, 1), (1100, 11)]), games(10, **rules)
    env.reset(seed=0), plain.reset(seed=0)
    outcomes = set()
    for count in range(200):
        actions = np.where(np.arange(10) < 5, round_a_cycle(plain), np.arange(10) % 2)
        _, rewards, _, _, info = step(plain, actions)
        outcomes |= set(info.get("final_info", info)["outcome"])
        assert step(env, actions)[1] == pytest.approx(rewards - (rewards == -2) * np.clip(count / 10, 1, 11))
    assert outcomes >= {Outcome.WALL, Outcome.WON, Outcome.STARVED}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SizeCurriculum(games(2), [4], threshold=80), "threshold=80"),
        (lambda: SizeCurriculum(games(2), [4], window=0), "window=0"),
        (lambda: LateRestarts(games(2), probability=float("nan")), "probability=nan"),
        (lambda: LateRestarts(RecordEpisodeStatistics(games(2))), "RecordEpisodeStatistics would not see"),
        (lambda: DeathPenalty(games(2), 10), "schedule=10"),
        (lambda: DeathPenalty(games(2), [(5, 1), (5, 2)]), "in order"),
        (lambda: DeathPenalty(games(2), [(0, -1)]), "penalty=-1"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_only_the_native_vector_env_is_wrapped():
    for env in (gym.make(ID), gym.make_vec("CartPole-v1", 2), gym.make_vec(ID, 2, "sync")):
        with pytest.raises(TypeError):
            MixedSizes(env, [4])
