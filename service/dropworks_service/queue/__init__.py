"""What runs next and where: states, the order, leases, the cluster's capacity and the plan."""
