"""What runs on a node: the supervisor and the tasks that it starts."""
