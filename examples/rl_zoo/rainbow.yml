CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 40000
  n_envs: 4

Snake-6x6-v0:
  policy: SnakePolicy
  n_timesteps: 300000
  n_envs: 64
