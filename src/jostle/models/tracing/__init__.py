"""A record of the operations in one forward pass, for gradients and for proofs."""
