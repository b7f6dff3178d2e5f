"""Record the operations of one forward pass, and replay them to get gradients past a defence."""
