"""Harnesses that run models on emulators, devices, boards and reference runtimes."""
