"""The rules for one session. Pure: the same function serves live guarding, replay and simulation."""
