"""Results that span runs: leaderboards, comparisons, experiments, transfers, the store's health."""
