"""The core operators. The registry imports these modules when a file needs an operator."""
