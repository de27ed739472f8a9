"""``compile=True``. tests/rainbow/test_textbook.py checks the compiler's arithmetic; these check what is traced."""

import functools

import numpy as np
import pytest
import torch as th
from toy_envs import snakes, tiny_model, weights

from sb3_rainbow import HoldThenDecay, PeriodicResetCallback, RainbowDQN
from sb3_rainbow.targets import DoubleQ


@pytest.fixture
def compiled(monkeypatch):
    """What was handed to ``torch.compile``. Here that gives it back, since generating code is slow."""
    functions = []
    monkeypatch.setattr(th, "compile", lambda function, **_: functions.append(function) or function)
    monkeypatch.setattr("shutil.which", lambda name: name)
    return functions


def assert_runs_alike(run):
    plain, traced = run(False), run(True)
    np.testing.assert_allclose(weights(traced), weights(plain), atol=2e-5)


@pytest.mark.parametrize(
    "optimizer",
    [
        {"optimizer_kwargs": {"weight_decay": 0.1, "betas": (0.0, 0.9)}},
        {"optimizer_class": th.optim.AdamW, "optimizer_kwargs": {"eps": 1e-5, "weight_decay": 1.0}},
    ],
)
def test_a_schedule_and_resets_need_no_second_trace(optimizer, compiled):
    def run(compile):
        options = {"learning_rate": HoldThenDecay(3e-3), "policy_kwargs": {"net_arch": [8]} | optimizer}
        model = tiny_model(snakes(), "SnakePolicy", compile=compile, gradient_steps=1, **options)
        return model.learn(200, PeriodicResetCallback(9, last_layers=1))

    assert_runs_alike(run)
    assert len(compiled) == 4  # Targets, the update, and acting before and after the rate became a tensor.


def test_a_change_is_traced_again(compiled):
    def run(compile):
        model = tiny_model(compile=compile, noisy=False).learn(40)
        model.configure(max_grad_norm=1e-4, double=False)
        return model.learn(10, reset_num_timesteps=False)

    assert_runs_alike(run)


def test_a_users_part_is_left_to_torchs_own_tracer(compiled):
    class Counting(DoubleQ):
        def __call__(self, batch, networks):
            calls.append(1)
            return super().__call__(batch, networks)

    calls = []
    model = tiny_model(compile=True, target=Counting, target_update_gradient_steps=1).learn(40)
    assert len(calls) == 8 and model.learner.update in compiled


def test_a_resume_is_exact_on_two_cores(compiled, tmp_path):
    th.set_num_threads(2)
    make_env = functools.partial(snakes, 512)
    model = tiny_model(make_env(), "SnakePolicy", compile=True, policy_kwargs={}, batch_size=256).learn(2048)
    model.save_checkpoint(tmp_path / "checkpoint")
    unbroken = weights(model.learn(2048, reset_num_timesteps=False))
    resumed = RainbowDQN.load_checkpoint(tmp_path / "checkpoint", make_env())
    np.testing.assert_array_equal(weights(resumed.learn(2048, reset_num_timesteps=False)), unbroken)


def test_a_missing_compiler_is_named_at_once(monkeypatch):
    model = tiny_model()
    monkeypatch.setenv("CXX", "no-such-compiler")
    for ask in (lambda: tiny_model(compile=True), lambda: model.configure(compile=True)):
        with pytest.raises(ValueError, match=r"needs a C\+\+ compiler, and no-such-compiler was not found"):
            ask()
    assert not model.compile
