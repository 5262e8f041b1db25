"""Schedules: a record per stage, the steps that change it, and the log that replays them."""
