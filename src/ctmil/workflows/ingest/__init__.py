"""From what the user gives to a checked cohort, before any network runs."""
