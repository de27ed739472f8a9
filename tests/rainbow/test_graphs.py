"""A run that replays CUDA graphs ends with the same weights as one that runs the code.

Each test runs under a stand-in on the CPU, and again on a CUDA card if there is one.
"""

import copy
import gc
import pickle
from types import SimpleNamespace

import fake_cuda
import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from toy_envs import Sampled, reloaded, snakes, tiny_model, weights

from sb3_rainbow import EvaluationCallback, GymnasiumVecEnv, HoldThenDecay, PeriodicResetCallback, RainbowDQN, evaluate
from sb3_rainbow.buffers.codecs import ArrayCodec
from sb3_rainbow.heads import Returns
from sb3_rainbow.networks import ImpalaCNN
from sb3_rainbow.policies.risk import CVaR
from sb3_rainbow.targets import DoubleQ

pytestmark = [pytest.mark.usefixtures("card"), pytest.mark.filterwarnings("ignore:This model has a class")]


@pytest.fixture(params=["stand-in", "cuda"])
def card(request, monkeypatch):
    if request.param == "stand-in":
        counts = fake_cuda.install(monkeypatch)
        counts.device = "cpu"
        return counts
    request.getfixturevalue("real_card")
    counts, replay = SimpleNamespace(device="cuda", replays=0), th.cuda.CUDAGraph.replay

    def counted(graph):
        counts.replays += 1
        replay(graph)

    monkeypatch.setattr(th.cuda.CUDAGraph, "replay", counted)
    return counts


class At(BaseCallback):
    """Acts on the model once, between two steps, well after its graphs were captured."""

    def __init__(self, action, updates=16):
        super().__init__()
        self.action, self.updates = action, updates

    def _on_rollout_start(self):
        if self.action is not None and self.model.n_updates >= self.updates:
            self.action, action = None, self.action
            action(self.model)

    def _on_step(self):
        return True


def seeded(space):
    space = copy.deepcopy(space)
    space.seed(0)
    return Sampled(space)


def cartpoles():
    return make_vec_env("CartPole-v1", 2)


def model_on(card, make_env=cartpoles, policy="MlpPolicy", **options):
    defaults = {"gradient_steps": 2, "target_update_gradient_steps": 8, "device": card.device}
    if options.get("noisy", True) and policy != "SnakePolicy":
        defaults["exploration"] = "greedy"  # So that the network acts at once.
    return tiny_model(make_env(), policy, **defaults | options)


def go_on(model, steps=18, callback=None):
    warm_up = 0 if model.n_updates else model.learning_starts
    return model.learn(warm_up + steps * model.n_envs, callback, reset_num_timesteps=False)


def assert_graphs_change_nothing(card, run, are_used=True):
    """:param run: gives a trained model, from a value of ``cuda_graph``"""
    plain = run(False)
    assert card.replays == 0
    replayed = run(True)
    assert (card.replays > 0) == are_used
    np.testing.assert_array_equal(weights(replayed), weights(plain))
    np.testing.assert_array_equal(replayed.replay_buffer.actions, plain.replay_buffer.actions)
    return replayed


MIXED = spaces.Dict(
    image=spaces.Box(0, 255, (6, 6, 3), np.uint8),
    flags=spaces.MultiBinary(11),
    kind=spaces.Discrete(3, start=1),
    pair=spaces.MultiDiscrete([2, 3]),
    x=spaces.Box(-1, 1, (2,), np.float64),
)
FUSED = {"momentum": 0.9, "dampening": 0.5, "fused": True}
FEW = {"net_arch": [8]}
IMPALA = {"features_extractor_class": ImpalaCNN, "features_extractor_kwargs": {"width": 1}}
CASES = {
    **{head: {"head": head} for head in ("categorical", "scalar", "quantile", "hl_gauss", "centred", "iqn")},
    "Munchausen": {"make_env": snakes, "policy": "SnakePolicy", "target": "munchausen", "use_masking": True},
    "Impala": {"make_env": snakes, "policy": "CnnPolicy", "head": "iqn", "policy_kwargs": FEW | IMPALA},
    "no parts": dict.fromkeys(("double", "dueling", "noisy", "distributional", "prioritized"), False),
    "snake": {"make_env": snakes, "policy": "SnakePolicy"},
    "snake on planes": {"make_env": lambda: snakes(observation="planes", actions="absolute"), "policy": "SnakePolicy"},
    "masks": {"make_env": snakes, "policy": "SnakePolicy", "use_masking": True},
    "shallow CNN": {"make_env": snakes, "policy": "CnnPolicy"},
    "deep CNN": {"make_env": lambda: snakes(height=13), "policy": "CnnPolicy"},
    "Nature CNN": {"make_env": lambda: seeded(spaces.Box(0, 255, (36, 36, 1), np.uint8)), "policy": "CnnPolicy"},
    "shared frames": {"make_env": lambda: VecFrameStack(GymnasiumVecEnv(snakes(height=13)), 2, "first")},
    "Dict": {"make_env": lambda: seeded(MIXED), "policy": "MultiInputPolicy"},
    "Discrete": {"make_env": lambda: "Taxi-v4", "use_masking": True},
    "VecNormalize": {"make_env": lambda: VecNormalize(cartpoles())},
    "a schedule": {"learning_rate": HoldThenDecay(0.01)},
    "one update a round": {"gradient_steps": 1, "train_freq": 2, "target_update_gradient_steps": 16},
    "many chunks a round": {"gradient_steps": 6},
    "a soft target": {"tau": 0.1, "target_update_gradient_steps": None, "target_update_interval": 4},
    "separate streams": {"policy_kwargs": FEW | {"separate_streams": True}},
    "SB3's buffer": {"replay_buffer_class": ReplayBuffer, "prioritized": False, "n_steps": 1},
    **{risk: {"risk": risk} for risk in ("cvar", "entropic")},
    **{kind: {"policy_kwargs": FEW | {"optimizer_class": getattr(th.optim, kind)}} for kind in ("AdamW", "RMSprop")},
    "SGD": {"policy_kwargs": FEW | {"optimizer_class": th.optim.SGD, "optimizer_kwargs": FUSED}},
}


@pytest.mark.parametrize("name", CASES)
def test_every_built_in_part_is_replayed(name, card):
    assert_graphs_change_nothing(card, lambda graph: go_on(model_on(card, cuda_graph=graph, **CASES[name])))


def test_acting_targets_and_updates_are_each_one_replay(card):
    model = go_on(model_on(card, snakes, "SnakePolicy", v_min=-2, v_max=5))
    before = card.replays
    go_on(model, 10)
    assert card.replays - before == 3 * 10


def test_boards_are_packed_once_and_travel_packed(card, monkeypatch):
    model, packed, encode = go_on(model_on(card, snakes, "SnakePolicy")), [], ArrayCodec.encode
    monkeypatch.setattr(ArrayCodec, "decode", None)
    monkeypatch.setattr(ArrayCodec, "encode", lambda *arguments: packed.append(arguments[2]) or encode(*arguments))
    episodes = model._episode_num
    go_on(model, 10)
    assert sum(packed) == 10 * model.n_envs + model._episode_num - episodes


def test_a_support_that_moves(card):
    def run(graph):
        model = go_on(model_on(card, cuda_graph=graph, learning_rate=0.01, n_steps=1), 10)
        before = model.policy.head.support.clone()
        go_on(model, 30)
        assert not th.equal(model.policy.head.support, before)
        return model

    assert_graphs_change_nothing(card, run)


def replace_data(model):
    weight = model.policy.q_net.layers[0].weight
    model.kept_alive = weight.data  # So that a stale graph would read old weights, and not crash.
    weight.data = weight.data * 0.5


def replace_layer(model):
    model.policy.q_net.layers[2] = th.nn.Tanh()


def load_the_weights_of_another(model):
    model.set_parameters(copy.deepcopy(model.get_parameters()))
    model.policy.q_net.layers[0].reset_parameters()


CHANGES = {
    "rate": lambda model: model.configure(learning_rate=0.05),
    "clipping": lambda model: model.configure(max_grad_norm=0.01),
    "double": lambda model: model.configure(double=False),
    "risk": lambda model: model.configure(risk="cvar"),
    "a risk's attribute": lambda model: setattr(model.risk, "share", 0.05),
    "batch": lambda model: model.configure(batch_size=5),
    "pace": lambda model: model.configure(gradient_steps=3),
    "returns": lambda model: model.configure(gamma=0.5, n_steps=1),
    "range": lambda model: model.configure(v_min=-3, v_max=3),
    "replay": lambda model: model.configure(prioritized=False, buffer_size=100),
    "set_parameters": load_the_weights_of_another,
    "data replaced": replace_data,
    "a layer replaced": replace_layer,
    "a layer frozen": lambda model: model.policy.q_net.layers[0].requires_grad_(False),
    "Adam's state dropped": lambda model: model.policy.optimizer.state.clear(),
    "Adam's epsilon": lambda model: model.policy.optimizer.param_groups[0].update(eps=0.1),
    "a forward hook": lambda model: model.policy.q_net.layers[0].register_forward_hook(lambda *args: args[2] * 2),
    "a gradient hook": lambda model: model.policy.q_net.layers[0].weight.register_hook(th.neg),
    "a step hook": lambda model: model.policy.optimizer.register_step_pre_hook(lambda own, *_: own.zero_grad()),
    "a method replaced": lambda model: setattr(model.policy.q_net.layers[2], "forward", th.tanh),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_in_mid_run_takes_effect(name, card):
    def run(graph, change=CHANGES[name]):
        return go_on(model_on(card, cuda_graph=graph, risk=CVaR(0.9)), callback=At(change))

    changed = assert_graphs_change_nothing(card, run)
    assert not np.array_equal(weights(changed), weights(run(True, None)))


@pytest.mark.parametrize("arguments", [{"last_layers": 1}, {"last_layers": 1, "shrink": 0.8}, {}])
def test_resets(arguments, card):
    def run(graph):
        return go_on(model_on(card, cuda_graph=graph), 24, PeriodicResetCallback(14, **arguments))

    assert assert_graphs_change_nothing(card, run).reset_record["count"] == 3


def test_chunks_with_the_same_rows_and_another_number_of_updates_have_graphs_of_their_own(card):
    def run(graph):
        change = At(lambda model: model.configure(batch_size=32, gradient_steps=1))
        return go_on(model_on(card, cuda_graph=graph, noisy=False), callback=change)

    assert_graphs_change_nothing(card, run)


def test_a_setting_that_no_graph_depends_on_keeps_the_graphs(card):
    model = go_on(model_on(card))
    before = card.replays
    go_on(model, 10, lambda *_: model.configure(learning_rate=1 / model.num_timesteps) or True)
    assert card.replays - before == 3 * 10


def test_no_garbage_is_collected_during_a_capture(card, monkeypatch):
    graph, collects = th.cuda.graph, []
    monkeypatch.setattr(
        th.cuda, "graph", lambda *args, **kwargs: collects.append(gc.isenabled()) or graph(*args, **kwargs)
    )
    go_on(model_on(card))
    assert set(collects) == {False} and gc.isenabled()


def test_evaluating_in_mid_run_changes_nothing(card):
    def run(graph):
        evaluation = EvaluationCallback(every_timesteps=100, n_games=2, max_steps=10) if graph else None
        return go_on(model_on(card, snakes, "SnakePolicy", cuda_graph=graph), callback=evaluation)

    assert_graphs_change_nothing(card, run)


@pytest.mark.parametrize("duplicate", [lambda model: reloaded(model, cartpoles(), device=model.device), copy.deepcopy])
def test_a_loaded_or_copied_model_trains_on(duplicate, card):
    assert_graphs_change_nothing(card, lambda graph: go_on(duplicate(go_on(model_on(card, cuda_graph=graph))), 30))


def test_a_pickled_model_plays_alike(card):
    model = go_on(model_on(card, snakes, "SnakePolicy"))
    boards = snakes().reset(seed=0)[0]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).q_values(boards), model.q_values(boards))


@pytest.mark.parametrize("name", ["snake", "deep CNN", "VecNormalize", "one update a round"])
def test_a_resume_is_exact(name, card, tmp_path):
    path, make_env = tmp_path / "checkpoint", CASES[name].get("make_env", cartpoles)
    model = go_on(model_on(card, **CASES[name]), 30, At(lambda model: model.save_checkpoint(path), updates=10))
    resumed = RainbowDQN.load_checkpoint(path, make_env(), card.device)
    resumed.learn(resumed.remaining_timesteps, reset_num_timesteps=False)
    np.testing.assert_array_equal(weights(resumed), weights(model))


@pytest.mark.parametrize("name", ["snake", "RMSprop", "one update a round"])
def test_a_checkpoint_moves_to_a_cpu_and_back(name, card, tmp_path, monkeypatch):
    def moved(model, device):
        model.save_checkpoint(tmp_path / "checkpoint")
        resumed = RainbowDQN.load_checkpoint(tmp_path / "checkpoint", CASES[name].get("make_env", cartpoles)(), device)
        np.testing.assert_array_equal(weights(resumed), weights(model))
        assert not np.array_equal(weights(go_on(resumed, 13)), weights(model))
        return resumed

    model = go_on(model_on(card, **CASES[name]), 13)
    with monkeypatch.context() as on_a_cpu:
        on_a_cpu.setattr("sb3_rainbow.common.devices.is_cuda", lambda device: device.type == "cuda")
        on_a_cpu.setattr("sb3_rainbow.common.devices.is_host", lambda device: device.type == "cpu")
        replays = card.replays
        model = moved(model, "cpu")
        assert card.replays == replays and type(model.policy.optimizer.param_groups[0]["lr"]) is float
    moved(model, card.device)
    assert card.replays > replays


class Drifting(DoubleQ):
    """A graph would freeze its count."""

    def __call__(self, batch, networks):
        self.calls = getattr(self, "calls", 0) + 1
        values, probabilities = super().__call__(batch, networks)
        return Returns(values + 0.01 * self.calls, probabilities)


class Jittering(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)

    def forward(self, observations):
        return observations + np.random.normal()


class Vouching(Jittering):
    capturable = True

    def forward(self, observations):
        return observations.tanh()


class ChildOfVouching(Vouching):
    forward = Jittering.forward


class WronglyVouching(Jittering):
    capturable = True

    def forward(self, observations):
        return observations / observations.abs().max().item()


@pytest.mark.parametrize(
    ("options", "is_replayed"),
    [
        ({"target": Drifting}, False),
        ({"policy_kwargs": FEW | {"optimizer_class": th.optim.Adagrad}}, False),
        ({"policy_kwargs": FEW | {"optimizer_class": th.optim.SGD}}, False),
        ({"policy_kwargs": FEW | {"features_extractor_class": Jittering}}, False),
        ({"policy_kwargs": FEW | {"features_extractor_class": Vouching}}, True),
        ({"policy_kwargs": FEW | {"features_extractor_class": ChildOfVouching}}, False),
        ({"policy_kwargs": FEW | {"features_extractor_class": WronglyVouching}}, False),
    ],
)
def test_a_users_part_is_replayed_only_where_that_is_safe(options, is_replayed, card):
    assert_graphs_change_nothing(card, lambda graph: go_on(model_on(card, cuda_graph=graph, **options)), is_replayed)


@pytest.mark.parametrize(
    "attach",
    [
        lambda policy, note: policy.q_net.register_forward_hook(note),
        lambda policy, note: policy.q_net.layers[0].weight.register_hook(note),
        lambda policy, note: policy.optimizer.register_step_post_hook(note),
        lambda policy, note: setattr(policy.q_net.layers[2], "forward", lambda hidden: note() or hidden),
    ],
)
def test_hooks_that_use_python_state_run_every_time(attach, card):
    model, calls = model_on(card), []
    attach(model.policy, lambda *_: calls.append(1))
    with pytest.warns(UserWarning, match="runs without graphs"):
        go_on(model)
    assert card.replays == 0 and len(calls) >= model.n_updates


def test_convolutions_are_told_to_repeat_while_training(card, monkeypatch):
    monkeypatch.setattr(th.backends.cudnn, "benchmark", True)
    seen = []
    go_on(model_on(card), 9, At(lambda _: seen.extend([th.backends.cudnn.deterministic, th.backends.cudnn.benchmark])))
    assert seen == [True, False] and th.backends.cudnn.benchmark and not th.backends.cudnn.deterministic


def test_snake_learns_on_a_card(card):
    if card.device == "cpu":
        pytest.skip("too slow under the stand-in")
    model = RainbowDQN("SnakePolicy", gym.make_vec("Snake-6x6-v0", 256), seed=0, device="cuda").learn(300_000)
    assert evaluate(model).noise_on.mean > 5
