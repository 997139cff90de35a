# Asks what KGAT's attention and graph are worth, over three seeds.
#   wandb sweep --project kgzoo experiments/sweeps/kgat-ablation.yaml
name: kgat-ablation
method: grid
metric: {name: val/ndcg@20, goal: maximize}
command: [kgzoo, fit, --model=KGAT, --data.source=ml-100k, --refit=false, --wandb=online, "${args}"]
parameters:
  model.attention: {values: [refreshed, end-to-end, gat, gcn]}
  model.graph: {values: [collaborative, interactions]}
  seed_everything: {values: [0, 1, 2]}
