"""What a trained model hands over. Evaluation and queries see nothing else, so what is measured is what is served."""
