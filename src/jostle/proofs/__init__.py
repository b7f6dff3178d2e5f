"""Prove that no allowed point meets the goal, which gives a lower bound on robust accuracy."""
