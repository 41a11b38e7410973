"""Loading and running compiled programs. It needs only ctypes, so it works on any board."""
