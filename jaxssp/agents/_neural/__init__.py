"""`lsvi-neural` and `dqn`, with the network, the history and the frozen rule that they share."""
