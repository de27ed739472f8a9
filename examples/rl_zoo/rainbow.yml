# RainbowDQN's defaults were tuned on these tasks, so a config needs only its budget. docs/results.md has the scores.
CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 60000

LunarLander-v3:
  policy: MlpPolicy
  n_timesteps: 100000
  n_envs: 8

MountainCar-v0:
  policy: MlpPolicy
  n_timesteps: 120000

# Without use_masking, since RL Zoo's evaluations pass no masks.
Taxi-v4:
  policy: MlpPolicy
  n_timesteps: 50000
  n_envs: 8

MinAtar/Asterix-v0: &minatar
  policy: CnnPolicy
  n_timesteps: 500000
  n_envs: 16
MinAtar/Breakout-v0: *minatar
MinAtar/Freeway-v0: *minatar
MinAtar/Seaquest-v0:
  <<: *minatar
  policy_kwargs: "dict(features_extractor_kwargs=dict(channels='last'))"  # 10x10x10 does not tell.
MinAtar/SpaceInvaders-v0: *minatar

Snake-6x6-v0:
  policy: SnakePolicy
  n_timesteps: 300000
  n_envs: 64
