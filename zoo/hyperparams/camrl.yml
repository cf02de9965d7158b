# The learners' settings per suite. CAMRL("MT10") reads this file too, so keep to plain YAML values.
# n_envs must be a multiple of the number of tasks; the other counts are per task, except n_timesteps.

MT10-v0: &metaworld
  n_timesteps: 1000000
  n_envs: 20
  vec_env_wrapper: sb3_camrl.AssignTasks
  env_kwargs:
    max_episode_steps: 150  # in training; evaluation keeps the official 500
  aim: success  # by which the suite is scored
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
  target_entropy: -2
  critic_layer_norm: true
  mean_target: true
  policy_delay: 2
  noise_correlation: 0.9
  normalize_obs: true
  reward_scale: 0.1

MT25-v0:
  <<: *metaworld
  n_timesteps: 2500000
  n_envs: 25
  buffer_size: 100000
  train_freq: 4

MT50-v0:
  <<: *metaworld
  n_timesteps: 5000000
  n_envs: 50
  buffer_size: 100000
  train_freq: 4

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
  aim: success  # of which there is no signal, so that all tasks get equal steps, as in the published runs
  algo: SAC
  policy: MlpPolicy
  policy_kwargs:
    net_arch: [128, 128]
  batch_size: 128
  buffer_size: 250000
  learning_rate: 0.002
  learning_starts: 1000
  gamma: 0.98
  tau: 0.02
  n_steps: 3
  train_freq: 1
  gradient_steps: 2
  ent_coef: auto_0.1
  action_entropy: -0.5
  critic_layer_norm: true
  mean_target: true
  mean_actor_loss: true
  policy_delay: 2
  noise_correlation: 0.5
  normalize_obs: true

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
  env_kwargs:
    max_episode_steps: 400  # in training, or exams and auditions on the largest level would take the budget
  aim: success
  algo: PPO
  policy: MlpPolicy
  n_steps: 32
  batch_size: 128
  n_epochs: 4
  learning_rate: 0.0015
  decay_steps: 300000  # about the most that the curriculum gives one level
  ent_coef: 0.01

MiniGridRemapped-v0: *minigrid

MiniGridDecoy-v0: *minigrid

MiniGrid9-v0: &minigrid9
  <<: *minigrid
  n_timesteps: 1350000
  n_envs: 144
  env_kwargs: {}
  learning_rate: 0.001
  decay_steps: null

MiniGrid9Families-v0: *minigrid9

Atari10-v0: &atari
  n_timesteps: 10000000
  n_envs: 10
  vec_env_wrapper: sb3_camrl.AssignTasks
  algo: DiscreteSAC
  policy: CnnPolicy
  policy_kwargs:
    dueling: true
  stacked_frames: true
  buffer_size: 100000
  batch_size: 32
  learning_rate: 0.0003
  learning_starts: 1000
  train_freq: 8
  n_steps: 3
  tau: 0.005
  gamma: 0.99
  ent_coef: auto_0.02
  target_entropy_ratio: 0.5
  reward_scale: sign
  terminal_on_life_loss: true

# Any games.
Atari-v0:
  <<: *atari
  n_timesteps: 2000000
  n_envs: 2
  env_kwargs:
    tasks: [Pong, Breakout]

# Any other id: one task or a registered set, on the default learner.
default:
  n_timesteps: 100000
  policy: MlpPolicy
