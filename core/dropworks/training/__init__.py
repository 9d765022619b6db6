"""The one training loop, usable with no server and no Ray."""
