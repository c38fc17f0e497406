"""The agent that replays stored steps, which `lsvi-adaptive` uses on many features of states."""
