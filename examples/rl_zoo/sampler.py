"""RainbowDQN's search space for RL Zoo's -optimize, in the form of rl_zoo3.hyperparams_opt."""

from sb3_rainbow import HoldThenDecay


def sample_rainbow_params(trial, n_actions, n_envs, additional_args):
    trial.suggest_float("peak_learning_rate", 5e-5, 3e-3, log=True)
    trial.suggest_float("one_minus_gamma", 0.001, 0.05, log=True)
    trial.suggest_int("n_steps", 1, 10, log=True)
    trial.suggest_int("batch_size_pow", 5, 8)
    trial.suggest_int("target_update_gradient_steps", 10, 2000, log=True)
    trial.suggest_float("alpha", 0.1, 0.7)
    trial.suggest_float("noisy_sigma", 0.1, 1.0, log=True)
    trial.suggest_int("width_pow", 6, 8)
    return convert_rainbow_params(trial.params)


def convert_rainbow_params(sampled):
    """RainbowDQN's arguments. RL Zoo also calls this to train on a stored trial, for --trial-id."""
    return {
        "learning_rate": HoldThenDecay(sampled["peak_learning_rate"]),
        "gamma": 1 - sampled["one_minus_gamma"],
        "n_steps": sampled["n_steps"],
        "batch_size": 2 ** sampled["batch_size_pow"],
        "target_update_gradient_steps": sampled["target_update_gradient_steps"],
        "alpha": sampled["alpha"],
        "policy_kwargs": {"net_arch": [2 ** sampled["width_pow"]] * 2, "noisy_sigma": sampled["noisy_sigma"]},
    }
