"""Operating-system services: files, memory, locks, processes and plug-in discovery."""
