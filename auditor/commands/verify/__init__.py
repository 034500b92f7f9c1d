"""`verify`: checks that an output folder is unchanged, and that its result follows from its inputs."""
