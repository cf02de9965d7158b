"""What every algorithm shares: task sets, their envs, evaluation, saving and the base class."""
