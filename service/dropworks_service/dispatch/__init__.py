"""The background threads that keep Ray running, and its Jobs in line with the queue."""
