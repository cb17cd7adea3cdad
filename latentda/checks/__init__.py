"""Whether a solution can be trusted: rehearsal, thresholds, verdicts and intervals."""
