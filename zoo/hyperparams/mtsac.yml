# MultiTaskSAC's settings per suite. MultiTaskSAC("MT10") reads this file too, so keep to plain YAML values.
# The other shared baselines extend it, so a change here is theirs too.
# n_envs must be a multiple of the number of tasks; the other counts are per task, except n_timesteps.

MT10-v0: &metaworld
  n_timesteps: 1000000
  n_envs: 20
  vec_env_wrapper: sb3_camrl.AssignTasks
  env_kwargs:
    max_episode_steps: 150  # in training; evaluation keeps the official 500
  algo: SAC
  policy: MultiHeadPolicy
  policy_kwargs:
    net_arch: [128, 128]
  batch_size: 64
  buffer_size: 200000
  learning_rate: 0.002
  learning_starts: 1000
  gamma: 0.98
  tau: 0.04
  n_steps: 5
  train_freq: 1
  gradient_steps: 1
  ent_coef: auto_0.1
  target_entropy: -2
  critic_layer_norm: true
  mean_target: true
  policy_delay: 2
  noise_correlation: 0.9
  max_grad_norm: 1.0
  normalize_obs: true
  reward_scale: 0.1

MT25-v0:
  <<: *metaworld
  n_timesteps: 2500000
  n_envs: 25
  buffer_size: 100000
  train_freq: 2

MT50-v0:
  <<: *metaworld
  n_timesteps: 5000000
  n_envs: 50
  buffer_size: 100000
  train_freq: 2

# Any subset: give tasks, and rewards: v1 if you want those.
MetaWorld-v0:
  <<: *metaworld
  n_timesteps: 200000
  n_envs: 4
  env_kwargs:
    tasks: [reach-v3, push-v3]
    max_episode_steps: 150

# A step is one action, which the simulator plays twice.
DMC19-v0: &dmc
  n_timesteps: 950000
  n_envs: 76
  vec_env_wrapper: sb3_camrl.AssignTasks
  algo: SAC
  policy: MultiHeadPolicy
  policy_kwargs:
    net_arch: [128, 128]
  batch_size: 64
  buffer_size: 250000
  learning_rate: 0.002
  learning_starts: 1000
  gamma: 0.98
  tau: 0.02
  n_steps: 3
  train_freq: 1
  gradient_steps: 4
  ent_coef: 0.005  # fixed, since one target entropy cannot suit bodies with 1 to 12 actions
  critic_layer_norm: true
  mean_target: true
  policy_delay: 2
  noise_correlation: 0.5
  max_grad_norm: 1.0
  normalize_obs: true
  reward_scale: 0.1

# Any subset: give tasks.
DMC-v0:
  <<: *dmc
  n_timesteps: 100000
  n_envs: 8
  env_kwargs:
    tasks: [walker-walk, walker-run]

PendulumFamily-v0: &pendulum
  n_timesteps: 12000
  n_envs: 6
  vec_env_wrapper: sb3_camrl.AssignTasks
  algo: SAC
  policy: MultiHeadPolicy
  policy_kwargs:
    net_arch: [64, 64]
  batch_size: 64
  buffer_size: 50000
  learning_rate: 0.002
  learning_starts: 100
  gamma: 0.98
  tau: 0.02
  n_steps: 3
  gradient_steps: 2
  ent_coef: auto_0.05
  normalize_obs: true
  reward_scale: 0.1

PendulumConflict-v0: *pendulum

# Any other id: one task with SB3's own settings.
default:
  n_timesteps: 100000
  policy: MultiTaskPolicy
