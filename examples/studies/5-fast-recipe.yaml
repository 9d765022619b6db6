# Which modern settings reach the error of the paper's recipe in 13 of its 30 epochs?
name: fast-recipe
tags: [study]
base:
  dataset: {name: cifar10, train_limit: 5000, validation: 0.2}
  model: {name: cnn8}
  dropout: {samples: 8}
  optimizer: {lr_schedule: one_cycle}
  training: {epochs: 13}
  resources: {cpus_per_worker: 1}
space:
  optimizer.lr: {values: [0.001, 0.003]}
  training.batch_size: {values: [100, 200]}
  training.label_smoothing: {values: [0.0, 0.1]}
baseline: {training.epochs: 30, optimizer.lr_schedule: constant}
seeds: [0]
confirmation: 4
