"""A predictor and a split in, figures out."""
