"""The command `python -m dropworks_service.cluster.node`."""
