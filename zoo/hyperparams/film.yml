# FiLM's changes to the files that it extends. See docs/baselines/multi-task.md#settings-per-suite.
extends: [mtppo, mtsac]

"*":
  policy: FiLMPolicy

Atari*:
  policy_kwargs: {net_arch: [256]}
