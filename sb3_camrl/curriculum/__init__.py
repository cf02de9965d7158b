"""The CAMRL method as functions on arrays, free of SB3 and Gymnasium. docs/method.md has the equations."""
