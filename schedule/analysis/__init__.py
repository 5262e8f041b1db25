"""Questions about declarations: are their accesses safe, which iterations depend on each other, what are they."""
