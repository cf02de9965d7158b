"""The learners: one SB3 model for each task, with its own clock, warm-up, schedules and reward scale.

Any learner may be a subclass of one of SB3's or sb3-contrib's, and action noise and gSDE behave as in SB3.

- TD3 and DDPG need ``action_noise``, sized for the widest task. Each env gets its own copy.
- CrossQ's batch statistics stay each task's own. It has no policy for Dict observations, and so no HER.
- DQN and QRDQN are pulled on the Q-network, and evaluated greedily. ``exploration_fraction`` is of the task's own share
  of the budget. A task that adopts a teacher goes straight to ``exploration_final_eps``.
- MaskablePPO asks each task's ``action_masks()``, and also masks the actions that only wider tasks have. Give
  ``predict`` the mask as ``action_masks=``. ``evaluate`` and the evaluation callbacks use the masks themselves.
- RecurrentPPO's ``predict`` takes and gives ``state``, as in sb3-contrib. Its tasks never pool, since their padded
  sequences do not make one batch.
- TRPO has the pull in its surrogate objective, for both the direction and the line search.
- HER is ``replay_buffer_class=HerReplayBuffer``. Each task's own ``compute_reward`` gets raw goals of its own size. As
  in SB3, an export loads with ``env=``. HER is refused with ``DiscreteSAC``, with ``n_steps`` above 1, on a
  ``TaskFamily``, and behind a wrapper of the whole set that changes the goals.
- ARS is refused, since it has no loss for the pull to enter.
"""
