"""What runs on the Ray cluster: runners, sweep drivers and followers."""
