"""Tests on a cluster: the services of docker-compose.yml, run as processes."""
