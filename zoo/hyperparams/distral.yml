# Distral's changes to the files that it extends. See docs/baselines/multi-task.md#settings-per-suite.
extends: [mtppo, mtsac]

"*":
  policy: DistralPolicy

MT* | MetaWorld | DMC* | Pendulum*: # the temperature is c_kl + c_ent
  ent_coef: auto
  target_entropy: auto

MT* | MetaWorld:
  batch_size: 128
  train_freq: 2
  c_kl: 0.01
  c_ent: 0.02

MT25 | MT50:
  train_freq: 4

DMC*:
  c_kl: 0.0025
  c_ent: 0.0025

Pendulum*:
  c_kl: 0.025
  c_ent: 0.025

MiniGrid*:
  batch_size: 128
  two_columns: true
  c_kl: 0.0001
  c_ent: 0.0001

Atari*:
  two_columns: true
  c_kl: 0.0005
  c_ent: 0.0005
