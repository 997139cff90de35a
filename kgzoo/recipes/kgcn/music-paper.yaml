# kgzoo fit --recipe kgcn/music-paper
# The method and settings of Wang et al. (WWW 2019), stopping on validation data.
model:
  class_path: KGCN
  init_args:
    dim: 16
    hops: 1
    aggregator: sum
    neighbours: 8
    init_std: 0.02
    layer_lr: 1.0
    min_triples: 1
    history_users: false
    attribute_items: false
    loss: bce
    temperature: null
    user_balance: 0.0
    l2: 1.0e-4
    penalise: all
    weight_decay: 0.0
    lr: 5.0e-4
    lr_decay: false
    batch_size: 128
    epochs: 60
    patience: 2
    check_every: 1
    monitor: auc
    click_threshold: 0.5
data:
  source: music
refit: false
