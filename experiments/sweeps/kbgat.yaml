# Tunes KBGAT on validation data. Put your own graph in --data.source.
#   wandb sweep --project kgzoo experiments/sweeps/kbgat.yaml
name: kbgat
method: bayes
run_cap: 40
metric: {name: val/mrr, goal: maximize}
command: [kgzoo, fit, --model=KBGAT, --data.source=kinship, --refit=false, --wandb=online, "${args}"]
parameters:
  model.lr: {distribution: log_uniform_values, min: 0.002, max: 0.05}
  model.weight_decay: {values: [0.0, 0.01, 0.1]}
  model.width: {values: [64, 128, 256]}
  model.heads: {values: [1, 2]}
  model.dropout: {distribution: uniform, min: 0.0, max: 0.4}
  model.decoder: {values: [convkb, complex]}
