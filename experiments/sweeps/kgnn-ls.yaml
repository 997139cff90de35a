# Tunes KGNN-LS on validation data. With a smoothness of 0 it is KGCN.
#   wandb sweep --project kgzoo experiments/sweeps/kgnn-ls.yaml
name: kgnn-ls
method: bayes
run_cap: 40
metric: {name: val/ndcg@20, goal: maximize}
command: [kgzoo, fit, --model=KGNNLS, --data.source=ml-100k, --refit=false, --wandb=online, "${args}"]
parameters:
  model.lr: {distribution: log_uniform_values, min: 0.01, max: 0.1}
  model.weight_decay: {distribution: log_uniform_values, min: 0.05, max: 2.0}
  model.dim: {values: [32, 64]}
  model.aggregator: {values: [sum, concat]}
  model.smoothness: {values: [0.0, 0.1, 0.5, 2.0]}
