"""Whole networks. Each has `forward(graph, query)`, and holds weights but no data."""
