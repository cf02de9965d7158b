# MultiTaskPPO's settings per suite. MultiTaskPPO("MT10") reads this file too, so keep to plain YAML values.
# n_envs must be a multiple of the number of tasks; the other counts are per task, except n_timesteps.

MT10-v0:
  n_timesteps: 1000000
  n_envs: 40
  vec_env_wrapper: sb3_camrl.AssignTasks
  env_kwargs:
    max_episode_steps: 150  # in training; evaluation keeps the official 500
  algo: PPO
  policy: MultiHeadPolicy
  n_steps: 150
  batch_size: 100
  n_epochs: 10
  learning_rate: 0.001
  gamma: 0.98
  normalize_obs: true
  reward_scale: 0.1

PendulumFamily-v0: &pendulum
  n_timesteps: 300000
  n_envs: 24
  vec_env_wrapper: sb3_camrl.AssignTasks
  algo: PPO
  policy: MultiHeadPolicy
  n_steps: 100
  batch_size: 50
  n_epochs: 10
  learning_rate: 0.001
  gamma: 0.9
  normalize_obs: true
  reward_scale: 0.1

PendulumConflict-v0: *pendulum

MiniGridLadder-v0: &minigrid
  n_timesteps: 800000
  n_envs: 128
  vec_env_wrapper: sb3_camrl.AssignTasks
  algo: PPO
  policy: MultiTaskPolicy
  n_steps: 32
  batch_size: 64
  n_epochs: 4
  learning_rate: 0.001
  ent_coef: 0.01

MiniGridRemapped-v0: *minigrid

MiniGridDecoy-v0: *minigrid

# Any other id: one task with SB3's own settings.
default:
  n_timesteps: 100000
  policy: MultiTaskPolicy
