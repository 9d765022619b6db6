# Which modern settings reach the error of the paper's recipe in 14 of its 32 epochs?
name: fast-recipe
tags: [study]
base:
  dataset: {name: cifar10, train_limit: 5000, validation: 0.2}
  model: {name: cnn8}
  dropout: {samples: 8}
  optimizer: {lr_schedule: one_cycle}
  training: {epochs: 14}
  resources: {cpus_per_worker: 1}
space:
  optimizer.lr: {values: [0.003, 0.006]}
  training.batch_size: {values: [50, 100]}
  training.label_smoothing: {values: [0.0, 0.1]}
baseline: {training.epochs: 32, optimizer.lr_schedule: constant}
seeds: [0]
confirmation: 4
