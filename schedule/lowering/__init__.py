"""From a schedule to a loop nest, and the passes that ready the nest for the code generator."""
