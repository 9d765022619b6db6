"""Starting Ray privately, and calling its REST API."""
