"""`ask`: from a data set and a budget to a sweep, and from that sweep to an answer."""
