import gymnasium as gym
import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from slow_snake import SlowSnake, minus, zigzag
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from toy_envs import reloaded, snakes, tiny_model

from sb3_rainbow import SnakeExtractor, SnakePolicy, evaluate
from snake_gym.curricula import MixedSizes
from snake_gym.solvers import SOLVERS


def played_boards(observation, height, width, seed, steps=60):
    env = gym.make_vec("Snake-6x6-v0", 12, height=height, width=width, observation=observation)
    boards, solver = [env.reset(seed=seed)[0]], SOLVERS["greedy"](env)
    boards += [env.step(solver.act())[0] for _ in range(steps)]
    env.reset(options={"body": zigzag(height, width)[:-1][::-1]})
    return env.single_observation_space, th.from_numpy(np.concatenate([*boards[::6], env.step([1] * 12)[0]]))


@given(
    st.sampled_from(["board", "planes"]),
    *map(st.integers, (4, 4, 0, 1, -1), (24, 24, 99, 8, 5), strict=True),
    st.sampled_from([{"pooled": True}, {"pooled": False}, {"any_size": True}]),
    st.booleans(),
)
def test_numba_and_torch_views_agree(observation, height, width, seed, radius, link_radius, kind, parity):
    space, boards = played_boards(observation, height, width, seed)
    space.seed(seed)
    small = MixedSizes(snakes(3, height=height, width=width, observation=observation), [4, (height, 4), (4, width)])
    boards = th.cat([boards, th.from_numpy(small.reset(seed=seed)[0])])
    boards = th.cat([boards, th.from_numpy(space.sample())[None], 0 * boards[:1]])  # No real game gives these.
    extractor = SnakeExtractor(space, radius, link_radius, parity=parity, **kind)
    th.testing.assert_close(extractor.cut(boards), extractor.torch_view(boards))


def test_view_is_the_same_from_all_four_headings_and_holds_the_window():
    body, food, views = [(2, 4), (2, 3), (3, 3), (4, 3), (4, 2)], (7, 1), []
    for _ in range(4):
        slow = SlowSnake({"body": body, "food": food}, 8, 8)
        extractor = SnakeExtractor(snakes(height=8, width=8).single_observation_space, radius=5)
        views.append(extractor(th.from_numpy(slow.board())[None])[0])
        np.testing.assert_array_equal(views[-1][:121], slow.window()[0].ravel())
        assert views[-1][-4:].argmax() == slow.heading
        food, *body = [minus((column, 7), (0, row)) for row, column in [food, *body]]
    assert all(th.equal(view[:-4], views[0][:-4]) for view in views)


@pytest.mark.parametrize("observation", ["board", "planes"])
def test_absolute_actions_turn_with_the_view(observation):
    envs = [snakes(64, actions=actions, observation=observation) for actions in ("relative", "absolute")]
    relative, absolute = (tiny_model(env, "SnakePolicy") for env in envs)
    boards, headings = envs[0].reset(seed=0)[0], envs[0].get_state()["heading"]
    turned = np.take_along_axis(absolute.q_values(boards), (headings[:, None] + [-1, 0, 1, 2]) % 4, axis=1)
    np.testing.assert_allclose(turned, relative.q_values(boards)[:, [0, 1, 2, 1]], atol=1e-6)


@pytest.mark.parametrize("env", ["CartPole-v1", snakes(observation="window"), snakes(observation="features")])
def test_snake_policy_on_another_env(env):
    with pytest.raises(ValueError, match=r"'board' or 'planes'.*MlpPolicy"):
        tiny_model(env, "SnakePolicy")


def test_the_view_for_any_size_holds_what_it_says():
    slow = SlowSnake({"body": [(2, 24), (2, 23), (3, 23), (4, 23)], "food": (5, 2)}, 8, 30)  # Heading right.
    extractor = SnakeExtractor(snakes().single_observation_space, any_size=True)
    view = extractor(th.from_numpy(slow.board())[None])[0, :-4].numpy()
    np.testing.assert_array_equal(view[:49], slow.window(3)[0].ravel())
    food, tail = [-1, 3 / 16, -1, 1, -1, 3 / 4], [-1 / 16, 2 / 16, -1, 1, -1 / 4, 2 / 4]
    walls, parities, counts = [5 / 8, 5 / 8, 1, 2 / 8], [1, 1], [4 / 239, 16 / 252, 16 / 20]
    expected = [*food, *tail, *walls, 4 / 240, *parities, 25 / 32, 3 / 32, 1, *counts]
    np.testing.assert_allclose(view[-25:], expected, rtol=1e-6)


@pytest.mark.parametrize("observation", ["board", "planes"])
@pytest.mark.parametrize("size", [(4, 4), (6, 9), (10, 5)])
def test_a_small_board_looks_the_same_in_the_corner_of_a_large_one(observation, size):
    alone = snakes(height=size[0], width=size[1], observation=observation)
    large = MixedSizes(snakes(height=10, width=9, observation=observation), [size])
    extractor, solver = SnakeExtractor(large.single_observation_space, any_size=True), SOLVERS["greedy"](alone)
    alone.reset(seed=0), large.reset(seed=0)
    for _ in range(60):
        actions = solver.act()
        assert th.equal(*(extractor(th.from_numpy(env.step(actions)[0])) for env in (alone, large)))


def test_one_model_plays_and_trains_on_any_size():
    model, other = tiny_model(snakes(), "SnakePolicy", prioritized=False).learn(80), snakes(height=12, width=8)
    boards = other.reset(seed=0)[0]
    assert model.predict(boards[0], deterministic=True)[0] == model.predict(boards, deterministic=True)[0][0]
    assert len(evaluate(model, other, 8).noise_off.scores) == 8
    loaded = reloaded(model, other)
    np.testing.assert_array_equal(loaded.q_values(boards), model.q_values(boards))
    assert loaded.learn(80).observation_space.shape == (7, 12, 8)


@pytest.mark.parametrize(("view", "change"), [({"any_size": False}, {"width": 8}), ({}, {"observation": "planes"})])
def test_boards_that_a_view_cannot_read(view, change):
    model = tiny_model(snakes(), "SnakePolicy", policy_kwargs={"features_extractor_kwargs": view})
    with pytest.raises(ValueError, match="this view reads"):
        model.predict(snakes(**change).reset()[0])
    with pytest.raises(ValueError, match="observations are"):
        evaluate(model, snakes(**change), 8)


def test_a_pooled_view_cannot_suit_any_size():
    with pytest.raises(ValueError, match="any_size=False"):
        SnakeExtractor(snakes().single_observation_space, pooled=True, any_size=True)


def test_policy_saves_alone(tmp_path):
    model, boards = tiny_model(snakes(), "SnakePolicy").learn(400), th.from_numpy(snakes().reset()[0])
    model.policy.save(tmp_path / "policy")
    assert th.equal(SnakePolicy.load(tmp_path / "policy", "cpu")(boards), model.policy(boards))


def test_a_body_of_ones_own_reads_the_view_and_is_trained():
    class Body(BaseFeaturesExtractor):
        def __init__(self, space, width):
            super().__init__(space, width)
            self.layer = th.nn.Linear(space.shape[0], width)

        def forward(self, view):
            return self.layer(view).tanh()

    own = {"features_extractor_class": Body, "features_extractor_kwargs": {"width": 6}, "view_kwargs": {"radius": 1}}
    model, boards = tiny_model(snakes(), "SnakePolicy", policy_kwargs=own), snakes().reset(seed=0)[0]
    layer = model.policy.q_net.features_extractor.layer
    before = layer.weight.clone()
    assert layer.in_features == SnakeExtractor(model.observation_space, radius=1, any_size=True).features_dim - 4
    np.testing.assert_array_equal(reloaded(model.learn(80)).q_values(boards), model.q_values(boards))
    assert not th.equal(layer.weight, before)
