"""Lower bounds: proofs that no allowed point meets the goal."""
