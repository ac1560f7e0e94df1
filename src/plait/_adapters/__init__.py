"""One adapter for each framework, which it imports only when called."""
