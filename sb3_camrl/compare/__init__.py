"""The runs of a comparison: their protocol, their files and the processes that make them."""
