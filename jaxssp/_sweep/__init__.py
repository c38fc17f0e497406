"""Running many seeds from the host: engines, tiles, memory, threads and devices.

A tile is a batch of seeds that run together on one device, and a lane is one place in that batch. A
tile advances in chunks: compiled calls, between which the host has control.
"""
