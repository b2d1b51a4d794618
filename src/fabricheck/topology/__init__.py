"""From the fabric graph to torsets, tiers, label plans and placements."""
