"""One supervisor runs on each node. It starts tasks and ends them, and never imports torch."""
