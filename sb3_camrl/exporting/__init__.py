"""One task's policy as a file that needs nothing of this package.

A stock file is an ordinary one of the learner's class, and acts as the task does. Normalisation, padding and action
bounds are folded into its layers, and the optimizer's state is then dropped. Only ``DiscreteSAC``'s needs this package
to load. Where a task has fewer discrete actions than the set, or clips its observations as an imported ``VecNormalize``
did, the file holds a small subclass of the policy. Like a lambda in an SB3 file, that loads only under the same minor
version of Python. ``export`` refuses layers that were changed by hand, and padding or normalisation in front of a
custom extractor or of CrossQ. A task of a shared network exports as plain SAC, PPO or A2C, unless the network is
SoftModule's, CARE's, MOORE's or your own.

An ONNX graph needs the ``onnx`` extra, and is exact for every algorithm. It computes ``predict(observation, task=task,
deterministic=True)`` for a batch of any size. So it takes the likeliest discrete action, where ``evaluate`` samples by
default.

- Its inputs are ``observation``, a Dict's keys, or a Tuple's ``observation_0``, ..., with a batch axis first. Floats
  are float32, and all else has its space's type. Its output is ``action``.
- MaskablePPO also takes ``action_masks``: booleans for the task's own actions.
- RecurrentPPO also takes ``hidden_state`` and ``cell_state``, as (layers, batch, units) and zeros when an episode
  starts. It also gives ``next_hidden_state`` and ``next_cell_state``.
- Where a Dict has one of these names as a key, ours gets an underscore at its end.
"""
