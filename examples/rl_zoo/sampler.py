"""RainbowDQN's search space for RL Zoo's -optimize, in the form of rl_zoo3.hyperparams_opt.

RL Zoo puts each sampled argument in the place of the config's. So the space leaves out policy_kwargs, where a config
says how its observations are read.
"""


def sample_rainbow_params(trial, n_actions, n_envs, additional_args):
    trial.suggest_float("learning_rate", 5e-5, 3e-3, log=True)
    trial.suggest_float("one_minus_gamma", 0.001, 0.05, log=True)
    trial.suggest_int("n_steps", 1, 10, log=True)
    trial.suggest_int("batch_size_pow", 5, 8)
    trial.suggest_int("target_update_gradient_steps", 10, 2000, log=True)
    trial.suggest_float("alpha", 0.1, 0.7)
    return convert_rainbow_params(trial.params)


def convert_rainbow_params(sampled):
    """RainbowDQN's arguments. RL Zoo also calls this to train on a stored trial, for --trial-id."""
    return {
        "learning_rate": sampled["learning_rate"],  # RL Zoo takes a number here, and refuses a schedule.
        "gamma": 1 - sampled["one_minus_gamma"],
        "n_steps": sampled["n_steps"],
        "batch_size": 2 ** sampled["batch_size_pow"],
        "target_update_gradient_steps": sampled["target_update_gradient_steps"],
        "alpha": sampled["alpha"],
    }
