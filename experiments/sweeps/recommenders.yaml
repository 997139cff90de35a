# Compares the recommenders at their defaults, over three seeds.
#   wandb sweep --project kgzoo experiments/sweeps/recommenders.yaml
name: recommenders
method: grid
metric: {name: val/ndcg@20, goal: maximize}
command: [kgzoo, fit, --data.source=ml-100k, --refit=false, --wandb=online, "${args}"]
parameters:
  model: {values: [KGAT, KGCN, KGNNLS, CKE, LightGCN, MF, EASE]}
  seed_everything: {values: [0, 1, 2]}
