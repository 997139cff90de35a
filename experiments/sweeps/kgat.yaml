# Tunes KGAT on validation data. Put your own data in --data.source.
#   wandb sweep --project kgzoo experiments/sweeps/kgat.yaml
name: kgat
method: bayes
run_cap: 40
metric: {name: val/ndcg@20, goal: maximize}
command: [kgzoo, fit, --model=KGAT, --data.source=ml-100k, --refit=false, --wandb=online, "${args}"]
parameters:
  model.lr: {distribution: log_uniform_values, min: 0.01, max: 0.1}
  model.weight_decay: {distribution: log_uniform_values, min: 0.05, max: 2.0}
  model.dim: {values: [32, 64, 128]}
  model.layers: {values: [[32], [32, 16], [64, 32, 16]]}
  model.layer_decay: {distribution: uniform, min: 0.25, max: 1.0}
  model.dropout: {values: [0.0, 0.1, 0.2]}
