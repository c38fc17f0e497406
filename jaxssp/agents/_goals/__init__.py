"""The two ways in which an agent learns of one goal on its way to another."""
