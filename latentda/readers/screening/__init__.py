"""One pass over every run, to leave out those that failed and to tidy the rest."""
