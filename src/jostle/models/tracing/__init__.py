"""A record of the operations in one forward pass, from which gradients past a defence are worked out."""
