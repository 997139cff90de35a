# kgzoo fit --recipe kgat/ml-100k-paper
# The method and settings of Wang et al. (KDD 2019), stopping on validation data.
model:
  class_path: KGAT
  init_args:
    dim: 64
    layers: [64, 32, 16]
    aggregator: bi-interaction
    attention: refreshed
    dropout: 0.1
    init_std: 0.01
    layer_decay: 1.0
    layer_lr: 1.0
    min_triples: 1
    history_users: false
    attribute_items: false
    hide_targets: false
    loss: bpr
    temperature: null
    user_balance: 0.0
    l2: 1.0e-5
    weight_decay: 0.0
    lr: 1.0e-4
    lr_decay: false
    batch_size: 1024
    transr_steps: null
    transr_batch_size: 2048
    warm_start_epochs: 200
    warm_start_lr: 0.001
    epochs: 1000
    patience: 10
    kgat_ndcg: true
data:
  source: ml-100k
refit: false
