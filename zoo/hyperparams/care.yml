# CARE's changes to the files that it extends. See docs/baselines/multi-task.md#settings-per-suite.
extends: [mtppo, mtsac]

"*":
  policy: CAREPolicy

MT50:
  policy_kwargs: {net_arch: [128, 128], n_encoders: 10}

Atari*:
  policy_kwargs: {net_arch: [256]}
