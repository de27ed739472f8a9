"""A timer of ``learn()``, for any SB3 algorithm. Peers' environments import it too."""

from typing import Any

from stable_baselines3.common.logger import Logger

from benchmarks.timing import Timer, timer


def loop_timer(model: Any, steps: int = 10) -> Timer:
    """Transitions a second in ``learn()``, in calls of ``steps`` vector steps."""
    model.set_logger(Logger(None, []))
    model.learn(model.learning_starts + steps * model.n_envs, log_interval=None)

    def call() -> None:
        model.learn(steps * model.n_envs, log_interval=None, reset_num_timesteps=False)

    return timer(call, steps * model.n_envs)


def on_one_env(algorithm: type, env_id: str, **options: Any) -> Timer:
    """Two layers of 128, batch 128, and an update every two steps."""
    options |= {"batch_size": 128, "train_freq": 2, "gradient_steps": 1, "learning_starts": 1000, "seed": 0}
    return loop_timer(algorithm("MlpPolicy", env_id, policy_kwargs={"net_arch": [128, 128]}, **options), 200)
