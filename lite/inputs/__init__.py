"""Model inputs from array, image and label files, and random inputs."""
