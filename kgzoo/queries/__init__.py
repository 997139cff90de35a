"""A predictor and the user's ids in, tables out."""
