# SoftModule's changes to the files that it extends. See docs/baselines/multi-task.md#settings-per-suite.
extends: [mtppo, mtsac]

"*":
  policy: SoftModulePolicy

MT* | MetaWorld | DMC*:
  policy_kwargs: {net_arch: [128], modules: [2, 2, 64]}

Pendulum* | MiniGrid*:
  policy_kwargs: {net_arch: [64], modules: [2, 2, 32]}

MiniGrid*:
  batch_size: 64
  learning_rate: 0.002

Atari*:
  policy_kwargs: {net_arch: [256]}
