"""Pure rules from evidence to findings."""
