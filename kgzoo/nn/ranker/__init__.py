"""The network of PathRanker, and the graph that it makes of a log, its items and its users."""
