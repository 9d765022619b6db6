"""The Ray side of the service: starting it privately, and deciding what runs on it."""
