"""`fabricheck demo`: the real locator and report, on a simulated fabric with planted faults."""
