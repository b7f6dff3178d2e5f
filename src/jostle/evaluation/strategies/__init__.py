"""The stages that search each kind of space, and the evidence that calls for each."""
