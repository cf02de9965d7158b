"""Teachers from outside the model: controllers that act, and recorded demonstrations."""
