import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch.utils._pytree import tree_map
from toy_envs import Sampled, reloaded, snakes, tiny_model

from sb3_rainbow import GymnasiumVecEnv, Task, load_pretrained
from sb3_rainbow.experiments.cli import main
from sb3_rainbow.export import GreedyPolicy, export_onnx

IMAGE = spaces.Box(0, 255, (3, 8, 8), np.uint8)
MODELS = {
    "mlp": lambda: tiny_model(gym.make_vec("CartPole-v1", 40), head="quantile"),
    "discrete": lambda: tiny_model(gym.make_vec("FrozenLake-v1", 40), distributional=False),
    "cnn": lambda: tiny_model(snakes(40), "CnnPolicy"),
    "dict": lambda: tiny_model(
        DummyVecEnv([lambda: Sampled(spaces.Dict(image=IMAGE, kind=spaces.Discrete(3)))] * 40), "MultiInputPolicy"
    ),
    "snake": lambda: tiny_model(snakes(40), "SnakePolicy"),
    "absolute": lambda: tiny_model(snakes(40, actions="absolute", observation="planes"), "SnakePolicy"),
}


def batches(model):
    """An example to record with, and others of other sizes."""
    first = model.env.reset()
    for _ in range(3):
        later = model.env.step(np.random.default_rng(0).integers(model.action_space.n, size=40))[0]
    first, later = (dict(each) if isinstance(each, dict) else each for each in (first, later))
    return [
        tree_map(lambda each, n=n: th.tensor(each[:n]), batch) for batch, n in ((first, 3), (later, 40), (later, 1))
    ]


def plain(batch):
    return tree_map(th.Tensor.numpy, batch)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MODELS)
def test_exported_policies_give_the_models_values(name):
    model = MODELS[name]()
    example, *others = batches(model)
    policy, any_number = model.policy.eval(), tree_map(lambda _: {0: th.export.Dim.DYNAMIC}, example)
    exported = th.export.export(policy, (example,), dynamic_shapes=(any_number,)).module()
    for batch in others:
        assert exported(batch).detach().numpy() == pytest.approx(model.q_values(plain(batch)), abs=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_torchs_own_onnx_export_takes_any_batch():
    onnxruntime = pytest.importorskip("onnxruntime")
    model = MODELS["snake"]()
    example, *others = batches(model)
    program = th.onnx.export(model.policy.eval(), (example,), dynamic_shapes=({0: "batch"},), verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for batch in map(plain, others):
        assert session.run(None, {"obs": batch})[0] == pytest.approx(model.q_values(batch), abs=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_torchs_tracing_onnx_export_follows_the_board(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = MODELS["snake"]()
    example, *others = batches(model)
    options = {"dynamo": False, "input_names": ["obs"], "dynamic_axes": {"obs": {0: "batch"}}}
    th.onnx.export(model.policy.eval(), (example,), tmp_path / "traced.onnx", **options)
    session = onnxruntime.InferenceSession(tmp_path / "traced.onnx")
    for batch in map(plain, others):
        assert session.run(None, {"obs": batch})[0] == pytest.approx(model.q_values(batch), abs=1e-5)


def test_an_onnx_file_holds_the_normaliser(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    env = VecNormalize(GymnasiumVecEnv(gym.make_vec("CartPole-v1", 4)))
    model = tiny_model(env, gradient_steps=1).learn(100)
    export_onnx(model, tmp_path / "model.onnx")
    raw = env.get_original_obs()
    (values,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"observations": raw})
    assert values == pytest.approx(model.q_values(env.normalize_obs(raw)), abs=1e-4)
    assert values != pytest.approx(model.q_values(raw), abs=1e-4)


def test_the_command_exports_an_agent_that_plays_as_the_model_does(tmp_path, capsys):
    onnxruntime = pytest.importorskip("onnxruntime")
    assert main(["export", "pretrained", str(tmp_path / "agent.onnx"), "--env", "Snake-10x10-v0"]) == 0
    session, model = onnxruntime.InferenceSession(tmp_path / "agent.onnx"), load_pretrained("Snake-10x10-v0")
    env = gym.make_vec("Snake-10x10-v0", 7)
    boards, _ = env.reset(seed=0)
    for _ in range(300):
        values = session.run(["q_values"], {"observations": boards})[0]
        assert values == pytest.approx(model.q_values(boards), abs=1e-3)
        boards = env.step(values.argmax(axis=1))[0]
    assert main(["export", "cycle", str(tmp_path / "solver.onnx")]) == 2
    assert "solver" in capsys.readouterr().err


def test_a_loaded_model_keeps_a_normaliser_whose_settings_are_the_defaults(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    env = VecNormalize(GymnasiumVecEnv(gym.make_vec("CartPole-v1", 4)))
    model = tiny_model(env, gradient_steps=1).learn(100)
    model.task = Task("CartPole-v1", sb3_wrappers=[("VecNormalize", {})])
    export_onnx(reloaded(model), tmp_path / "model.onnx")
    raw = env.get_original_obs()
    (values,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"observations": raw})
    assert values == pytest.approx(model.q_values(env.normalize_obs(raw)), abs=1e-4)


def test_a_graph_that_differs_from_the_model_is_not_written(tmp_path):
    pytest.importorskip("onnxruntime")

    class Flipping(VecNormalize):
        def normalize_obs(self, obs):
            return -super().normalize_obs(obs)

    model = tiny_model(Flipping(GymnasiumVecEnv(gym.make_vec("CartPole-v1", 4))), gradient_steps=1).learn(100)
    with pytest.raises(ValueError, match="was not written"):
        export_onnx(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore")
def test_a_risk_averse_model_exports_the_actions_that_it_plays():
    model = tiny_model(snakes(), "SnakePolicy", head="quantile", risk="cvar")
    env = snakes(16)
    boards = [env.reset(seed=0)[0]]
    for _ in range(30):
        boards.append(env.step(model.predict(boards[-1], deterministic=True)[0])[0])
    boards = np.concatenate(boards)
    actions = model.predict(boards, deterministic=True)[0]
    program = th.export.export(
        GreedyPolicy(model), (th.tensor(boards[:3]),), dynamic_shapes=({0: th.export.Dim.DYNAMIC},)
    )
    assert (program.module()(th.tensor(boards)).numpy() == actions).all()
    assert (model.q_values(boards).argmax(axis=1) != actions).any()
