# Compares the link predictors at their defaults, over three seeds.
#   wandb sweep --project kgzoo experiments/sweeps/link-models.yaml
name: link-models
method: grid
metric: {name: val/mrr, goal: maximize}
command: [kgzoo, fit, --data.source=kinship, --refit=false, --wandb=online, "${args}"]
parameters:
  model: {values: [KBGAT, TransE, ComplEx]}
  seed_everything: {values: [0, 1, 2]}
