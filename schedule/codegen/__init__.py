"""From a lowered loop nest to LLVM text, with explicit vectors and masks."""
