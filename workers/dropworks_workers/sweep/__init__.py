"""The driver of a sweep: Ray Tune over trials that stand for queued experiments."""
