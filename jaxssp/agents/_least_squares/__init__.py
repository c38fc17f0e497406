"""The agent that plans by regression, which `lsvi-adaptive` uses on tables and few features."""
