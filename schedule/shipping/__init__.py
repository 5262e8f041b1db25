"""Kernels as files: one for `schedule.load`, or an object and a header for C."""
