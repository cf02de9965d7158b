"""Methods that stand on the public API, and that nothing else in the package depends on."""
