# MultiTaskPPO's settings per suite. MultiTaskPPO("MT10") reads this file too, so keep to plain YAML values.
# The other shared baselines extend it for discrete actions, so a change here is theirs too.
# n_envs must be a multiple of the number of tasks; the other counts are per task, except n_timesteps.

MT10-v0: &metaworld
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

MT25-v0:
  <<: *metaworld
  n_timesteps: 2500000
  n_envs: 50

MT50-v0:
  <<: *metaworld
  n_timesteps: 5000000
  n_envs: 100

# Any subset: give tasks, and rewards: v1 if you want those.
MetaWorld-v0:
  <<: *metaworld
  n_timesteps: 200000
  n_envs: 8
  env_kwargs:
    tasks: [reach-v3, push-v3]
    max_episode_steps: 150

# A step is one action, which the simulator plays twice.
DMC19-v0: &dmc
  n_timesteps: 950000
  n_envs: 76
  vec_env_wrapper: sb3_camrl.AssignTasks
  algo: PPO
  policy: MultiHeadPolicy
  n_steps: 125
  batch_size: 100
  n_epochs: 10
  learning_rate: 0.001
  gamma: 0.98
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
  batch_size: 32
  n_epochs: 4
  learning_rate: 0.001
  ent_coef: 0.01

MiniGridRemapped-v0: *minigrid

MiniGridDecoy-v0:
  <<: *minigrid
  policy: MultiHeadPolicy

MiniGrid9-v0: &minigrid9
  <<: *minigrid
  n_timesteps: 1350000
  n_envs: 144

MiniGrid9Families-v0: *minigrid9

Atari10-v0: &atari
  n_timesteps: 10000000
  n_envs: 20
  vec_env_wrapper: sb3_camrl.AssignTasks
  algo: PPO
  policy: MultiHeadPolicy
  policy_kwargs:
    net_arch: []
  n_steps: 128
  batch_size: 32
  n_epochs: 4
  learning_rate: 0.00025
  clip_range: 0.1
  ent_coef: 0.01
  reward_scale: sign
  terminal_on_life_loss: true

# Any games.
Atari-v0:
  <<: *atari
  n_timesteps: 2000000
  n_envs: 8
  env_kwargs:
    tasks: [Pong, Breakout]

# Any other id: one task with SB3's own settings.
default:
  n_timesteps: 100000
  policy: MultiTaskPolicy
