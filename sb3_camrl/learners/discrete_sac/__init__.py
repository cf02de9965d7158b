"""SAC for Discrete actions, as a single-task SB3 algorithm with its replay buffer."""
