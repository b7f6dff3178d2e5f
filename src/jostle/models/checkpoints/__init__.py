"""Read a checkpoint safely, and load its weights into a module."""
