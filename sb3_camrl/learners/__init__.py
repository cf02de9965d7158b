"""How a set of per-task SB3 models is trained: collection, the loss hook and the two engines."""
