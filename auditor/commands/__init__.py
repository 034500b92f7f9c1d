"""The commands. Each has a module, or a package with the code that only it needs."""
