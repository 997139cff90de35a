"""The LightningModules that models derive from, with their stages, losses and batches."""
