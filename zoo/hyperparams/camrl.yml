# The learners' settings per suite. CAMRL("MT10") reads this file too, so keep to plain YAML values.
# n_envs must be a multiple of the number of tasks; the other counts are per task, except n_timesteps.

MT10-v0:
  n_timesteps: 1000000
  n_envs: 20
  vec_env_wrapper: sb3_camrl.AssignTasks
  env_kwargs:
    max_episode_steps: 150  # in training; evaluation keeps the official 500
  algo: SAC
  policy: MlpPolicy
  policy_kwargs:
    net_arch: [128, 128]
  batch_size: 128
  buffer_size: 200000
  learning_rate: 0.002
  learning_starts: 1000
  gamma: 0.98
  tau: 0.04
  n_steps: 5
  train_freq: 2
  gradient_steps: 1
  ent_coef: auto_0.1
  normalize_obs: true
  reward_scale: 0.1

PendulumFamily-v0: &pendulum
  n_timesteps: 12000
  n_envs: 6
  vec_env_wrapper: sb3_camrl.AssignTasks
  algo: SAC
  policy: MlpPolicy
  policy_kwargs:
    net_arch: [64, 64]
  batch_size: 128
  buffer_size: 50000
  learning_rate: 0.002
  learning_starts: 100
  gradient_steps: 4
  gamma: 0.98
  tau: 0.02
  n_steps: 3
  ent_coef: auto_0.05
  normalize_obs: true
  reward_scale: 0.1

PendulumConflict-v0: *pendulum

MiniGridLadder-v0: &minigrid
  n_timesteps: 800000
  n_envs: 128
  vec_env_wrapper: sb3_camrl.AssignTasks
  algo: PPO
  policy: MlpPolicy
  n_steps: 32
  batch_size: 128
  n_epochs: 4
  learning_rate: 0.001
  ent_coef: 0.01

MiniGridRemapped-v0: *minigrid

MiniGridDecoy-v0: *minigrid

# Any other id: one task with SB3's own settings.
default:
  n_timesteps: 100000
  policy: MlpPolicy
