import math

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from toy_envs import reloaded, tiny_model

from sb3_rainbow.heads import Returns
from sb3_rainbow.policies.exploration import Softmax
from sb3_rainbow.policies.risk import CappedEntropic, CVaR, Entropic

GAMBLE = Returns(th.tensor([[3.0, -1.0, 50.0]]), th.tensor([[0.9, 0.1, 0.0]]))


def test_entropic_risk_is_the_certainty_equivalent():
    assert Entropic(2)(GAMBLE).item() == pytest.approx(-2 * math.log(0.9 * math.exp(-1.5) + 0.1 * math.exp(0.5)))
    assert Entropic(1e-3)(GAMBLE).item() == pytest.approx(-1, abs=0.01)  # Where exp() alone would overflow.
    assert Entropic(1e3)(GAMBLE).item() == pytest.approx(2.6, abs=0.01)


def test_the_cap_spares_near_losses_and_bounds_the_weight_of_far_ones():
    assert CappedEntropic(2, depth=4)(GAMBLE).item() == pytest.approx(Entropic(2)(GAMBLE).item())
    expected = 2.6 - 2 * math.log(0.9 * math.exp(-0.4 / 2) + 0.1 * math.exp(1 / 2))
    assert CappedEntropic(2, depth=1)(GAMBLE).item() == pytest.approx(expected)
    # A better move, with a chance of death that is only the network's error.
    moves = Returns(th.tensor([[-1.0, 18.0], [-1.0, 18.1]]), th.tensor([[0, 1], [1e-5, 1 - 1e-5]]))
    assert (Entropic(1.5)(moves).argmax(), CappedEntropic()(moves).argmax()) == (0, 1)
    with pytest.raises(ValueError, match="no cap"):
        CappedEntropic(0.1, depth=9)


def test_cvar_is_the_mean_of_the_worst_share():
    assert CVaR(0.25)(GAMBLE).item() == pytest.approx((0.1 * -1 + 0.15 * 3) / 0.25)


class Bet(gym.Env):
    """A sure 1, or 4 with a chance of a quarter of -4, which is worth 2."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, (4.0 if self.np_random.random() > 0.25 else -4.0) if action else 1.0, True, False, {}


def test_a_cautious_agent_turns_down_a_good_bet_on_any_env():
    settings = {"noisy": False, "exploration_final_eps": 1, "prioritized": False, "learning_rate": 0.01}
    model = reloaded(tiny_model(Bet(), risk="entropic", **settings).learn(600))
    assert model.predict(0, deterministic=True)[0] == 0
    model.risk = "neutral"
    assert model.predict(0, deterministic=True)[0] == 1


@pytest.mark.parametrize("spread", [1, 4])
def test_softmax_picks_by_each_games_own_temperature(spread):
    np.random.seed(0)
    choose, values = Softmax(0.5, spread), np.tile([0.5, 0, -np.inf], (34, 1))
    picks = np.array([choose(values, 0) for _ in range(4000)])
    temperatures = 0.5 / np.log((picks == 0).sum(axis=0) / (picks == 1).sum(axis=0))
    assert picks.max() == 1 and temperatures[0] == pytest.approx(0.5, rel=0.15)
    assert np.sort(temperatures) == pytest.approx(np.geomspace(0.5 / spread, 0.5 * spread, 34), rel=0.3)


@pytest.mark.parametrize("make", [lambda: Entropic(0), lambda: Softmax(0), lambda: Softmax(spread=0.5)])
def test_bad_arguments(make):
    with pytest.raises(ValueError, match="not allowed"):
        make()


def test_a_games_place_in_the_batch_matters_in_training_alone():
    model = tiny_model(
        gym.vector.SyncVectorEnv([Bet] * 34), exploration=Softmax(1e-9, 1e19), noisy=False, learning_rate=0
    )
    model.learn(34 * 20)
    assert model.replay_buffer.actions[2:20].std(axis=0).max() > 0.3
    assert len(set(model.predict(np.zeros(500, int))[0])) == 1
