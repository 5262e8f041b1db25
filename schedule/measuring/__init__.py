"""How fast a kernel is, and why."""
