"""A setting given at load, or assigned later, takes effect or is refused."""

import inspect

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from toy_envs import reloaded, snakes, tiny_model

from sb3_rainbow import HoldThenDecay, RainbowDQN, load_pretrained
from sb3_rainbow.hyperparameters import DECLARED, NAMES


def assigned(model, **changes):
    for name, value in changes.items():
        setattr(model, name, value)
    return model


def at_load(model, **changes):
    return reloaded(model, "CartPole-v1", **changes)


def as_custom_objects(model, **changes):
    return reloaded(model, "CartPole-v1", custom_objects=changes)


ways = pytest.mark.parametrize("change", [assigned, at_load, as_custom_objects])


def halfway(**kwargs):
    return tiny_model(planned_timesteps=400, **kwargs).learn(200)


def go_on(model, steps=60):
    return model.learn(steps, reset_num_timesteps=False)


@ways
@pytest.mark.parametrize(
    ("changes", "observe", "expected"),
    [
        ({"learning_rate": 0.5}, lambda model: model.policy.optimizer.param_groups[0]["lr"], 0.5),
        ({"exploration_final_eps": 0.5}, lambda model: model.exploration_rate, 0.5),
        ({"exploration_rate": 0.3}, lambda model: model.exploration_rate, 0.3),
        ({"exploration_fraction": 0.6}, lambda model: model.exploration_rate, (1 + 0.05) / 2),
        ({"beta_initial": 0.0}, lambda model: model.beta < 0.31, True),
        ({"beta_anneal_steps": 170}, lambda model: model.beta, 1),
        ({"buffer_size": 50}, lambda model: model.replay_buffer.capacity, 50),
        ({"alpha": 0.9}, lambda model: model.replay_buffer.alpha, 0.9),
        ({"gamma": 0.5, "n_steps": 1}, lambda model: model.replay_buffer.sample(9).discounts.mean().item(), 0.5),
        ({"prioritized": False}, lambda model: hasattr(model.replay_buffer, "tree"), False),
        ({"v_max": 7.0}, lambda model: model.policy.head.support[-1].item(), 7),
        ({"train_freq": 1000}, lambda model: model.n_updates, 168),
        ({"learning_starts": 1000}, lambda model: model.n_updates, 168),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_change_takes_effect(change, changes, observe, expected):
    assert observe(go_on(change(halfway(noisy=False), **changes))) == pytest.approx(expected)


@ways
@pytest.mark.parametrize(
    ("built", "changes", "message"),
    [
        ({}, {"dueling": False}, "weights need dueling=True"),
        ({}, {"n_atoms": 5}, "weights need n_atoms=51"),
        ({}, {"gamma": 2}, "gamma=2"),
        ({"exploration": "softmax"}, {"exploration_final_eps": 0.5}, "no effect.*epsilon"),
        ({"exploration": "greedy"}, {"exploration_rate": 0.5}, "no effect.*epsilon"),
        ({"prioritized": False}, {"alpha": 0.1}, "no effect.*not prioritised"),
        ({"distributional": False}, {"v_max": 3}, "no effect.*head"),
    ],
)
def test_a_change_that_could_have_no_effect_is_refused(change, built, changes, message):
    with pytest.raises(ValueError, match=message):
        change(tiny_model(**built), **changes)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("alpha", {"prioritized": False, "alpha": 0.5}),
        ("alpha", {"prioritized": False, "replay_buffer_kwargs": {"alpha": 0.5}}),
        ("beta_initial", {"prioritized": False, "beta_initial": 0.4}),
        ("beta_anneal_steps", {"prioritized": False, "beta_anneal_steps": 9}),
        ("beta", {"replay_buffer_kwargs": {"beta": 0.9}}),
        ("double", {"target": "max_q", "double": False}),
        ("n_atoms", {"distributional": False, "n_atoms": 11}),
        ("v_max", {"head": "quantile", "v_max": 3}),
        ("risk", {"head": "scalar", "risk": "cvar"}),
        ("exploration_fraction", {"exploration": "softmax", "exploration_fraction": 0.1}),
        ("noisy_sigma", {"noisy": False, "policy_kwargs": {"noisy_sigma": 0.1}}),
        ("separate_streams", {"dueling": False, "policy_kwargs": {"separate_streams": True}}),
    ],
)
def test_the_constructor_refuses_what_could_have_no_effect(name, arguments):
    with pytest.raises(ValueError, match=f"{name} would have no effect"):
        tiny_model(**arguments)


@pytest.mark.parametrize("way", ["constructor", assigned, at_load])
def test_epsilon_takes_effect_beside_noisy_layers(way):
    epsilon = {"exploration_initial_eps": 0.6, "exploration_final_eps": 0.6}
    silent = {"policy_kwargs": {"noisy_sigma": 0}}
    model = tiny_model(**silent, **epsilon) if way == "constructor" else way(tiny_model(**silent), **epsilon)
    same = np.zeros((4000, 4), np.float32)
    strays = model.predict(same)[0] != model.predict(same, deterministic=True)[0]
    assert model.noisy and model.exploration_rate == 0.6 and strays.mean() == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize("way", ["at load", "assigned", "set_random_seed", "shipped"])
def test_a_seed_that_is_given_later_repeats_a_run(way):
    saved = tiny_model(snakes(), "SnakePolicy", seed=None).learn(80)

    def trained(seed):
        if way == "shipped":
            model = load_pretrained(env=snakes(), seed=seed, learning_starts=32, batch_size=8)
        else:
            model = reloaded(saved, snakes(), **{"seed": seed} if way == "at load" else {})
        if way == "assigned":
            model.seed = seed
        if way == "set_random_seed":
            model.set_random_seed(seed)
        return model.learn(120).policy.parameters_to_vector()

    assert np.array_equal(trained(3), trained(3)) and not np.array_equal(trained(3), trained(4))


def test_sb3s_names_work_or_are_refused():
    model = halfway()
    model.lr_schedule = lambda _: 0.25
    assert go_on(model).policy.optimizer.param_groups[0]["lr"] == 0.25
    with pytest.raises(TypeError, match="exploration_fraction"):
        model.exploration_schedule = lambda _: 0.5
    with pytest.raises(AttributeError):
        model.beta = 0.5


def test_a_new_buffer_size_keeps_the_newest_transitions():
    def transitions(model):
        batch = model.replay_buffer.sample(5000)
        return set(map(tuple, th.cat([batch.observations, batch.next_observations, batch.rewards], 1).tolist()))

    small, large = (tiny_model(buffer_size=size, gradient_steps=0, learning_starts=0).learn(130) for size in (50, 100))
    before = transitions(large)
    assert transitions(assigned(large, buffer_size=400)) == before
    assert transitions(assigned(large, buffer_size=50)) == transitions(small) < before


def test_optimizer_kwargs_win():
    def group(**arguments):
        return tiny_model(policy_kwargs={"optimizer_kwargs": arguments}).learn(60).policy.optimizer.param_groups[0]

    assert group(lr=0.02)["lr"] == 0.02 and group(eps=0.1)["eps"] == 0.1 and group(foreach=True)["foreach"]
    with pytest.raises(ValueError, match="learning_rate is given twice"):
        tiny_model(learning_rate=0.1, policy_kwargs={"optimizer_kwargs": {"lr": 0.2}})


@pytest.mark.parametrize("reset", [True, False])
@pytest.mark.parametrize("via_file", [True, False])
def test_a_new_run_does_not_inherit_an_abandoned_runs_schedules(reset, via_file):
    model = tiny_model(
        snakes(), "SnakePolicy", noisy=False, exploration_fraction=0.1, learning_rate=HoldThenDecay(1e-3)
    )
    model.learn(10**8, lambda *_: model.num_timesteps < 200)
    model = (reloaded(model, snakes()) if via_file else model).learn(800, reset_num_timesteps=reset)
    assert model.remaining_timesteps == 0 and model.exploration_rate == model.exploration_final_eps
    assert model.policy.optimizer.param_groups[0]["lr"] == pytest.approx(model.learning_rate(0))


def test_a_resumed_checkpoint_keeps_its_plan_through_shorter_calls(tmp_path):
    model = tiny_model()
    model.learn(400, lambda *_: model.num_timesteps <= 100).save_checkpoint(tmp_path / "checkpoint")
    assert go_on(RainbowDQN.load_checkpoint(tmp_path / "checkpoint", "CartPole-v1"), 100).remaining_timesteps == 200


@pytest.mark.parametrize("options", [{}, {"prioritized": False}, {"distributional": False}, {"head": "quantile"}])
def test_divergence_raises_whatever_is_logged(options):
    with pytest.raises(FloatingPointError, match="diverged"):
        tiny_model(learning_rate=1e30, **options).learn(60, log_interval=None)


def test_weights_that_the_last_update_ruins_raise_too():
    with pytest.raises(FloatingPointError, match="largest weight"):
        tiny_model(learning_rate=1e39, distributional=False).learn(33, log_interval=None)


def test_the_signature_shows_every_hyperparameter_in_sb3s_order():
    parameters = inspect.signature(RainbowDQN).parameters
    assert {name: parameters[name].default for name in NAMES} == {name: DECLARED[name].default for name in NAMES}
    assert [name for name in parameters if f":param {name}:" not in RainbowDQN.__doc__] == ["_init_setup_model"]
    names = list(parameters)
    assert names[:4] == ["policy", "env", "learning_rate", "buffer_size"] and set(NAMES) < set(names)
    assert RainbowDQN("MlpPolicy", "CartPole-v1", 0.5, 1234).replay_buffer.capacity == 1234


def test_learn_stops_at_its_budget_and_chunks_of_any_size_give_one_run():
    whole, chunked = tiny_model(train_freq=4).learn(90), tiny_model(train_freq=4)
    for steps in (7, 30, 1, 52):
        go_on(chunked, steps)
    assert whole.num_timesteps == chunked.num_timesteps == 90 and whole.n_updates == chunked.n_updates == 14
    np.testing.assert_array_equal(whole.policy.parameters_to_vector(), chunked.policy.parameters_to_vector())


def trained_per_transition(model):
    return model.gradient_steps * model.batch_size / (model.train_freq.frequency * model.n_envs)


@pytest.mark.parametrize("n_envs", [1, 3, 8, 64])
def test_default_replay_ratio_holds_from_one_env_to_64(n_envs):
    assert trained_per_transition(RainbowDQN("MlpPolicy", gym.make_vec("CartPole-v1", n_envs))) == 64


@pytest.mark.parametrize(("n_envs", "ratio"), [(1, 8), (7, 5.5), (64, 0.3)])
def test_replay_ratio_sets_the_pace_and_follows_changes(n_envs, ratio):
    model = tiny_model(gym.make_vec("CartPole-v1", n_envs), train_freq=None, replay_ratio=ratio, learning_starts=0)
    model.learn(10 * model.train_freq.frequency * n_envs)
    assert model.n_updates * model.batch_size / model.num_timesteps == pytest.approx(ratio, rel=0.05)
    model.batch_size = 50
    assert trained_per_transition(model) == pytest.approx(ratio, rel=0.05)
    assert trained_per_transition(reloaded(model, gym.make_vec("CartPole-v1", 5))) == pytest.approx(ratio, rel=0.05)
    model.gradient_steps = 3
    assert (model.replay_ratio, model.gradient_steps) == (None, 3)
    model.replay_ratio = 2
    assert trained_per_transition(model) == pytest.approx(2, rel=0.05)


def test_replay_ratio_with_a_stated_pace_is_refused():
    with pytest.raises(ValueError, match="not both"):
        tiny_model(replay_ratio=4, gradient_steps=2)
