"""The fault locator: plans rounds of probes and infers the parts at fault. It does no I/O."""
