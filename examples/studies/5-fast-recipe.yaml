# Which modern settings reach the error of the paper's recipe in 5 of its 12 epochs?
name: fast-recipe
tags: [study]
base:
  dataset: {name: cifar10, train_limit: 3000, validation: 0.2, test_limit: 3000}
  model: {name: cnn8}
  dropout: {samples: 8}
  optimizer: {lr_schedule: one_cycle}
  training: {epochs: 5}
  resources: {cpus_per_worker: 1}
space:
  optimizer.lr: {values: [0.001, 0.003]}
  training.batch_size: {values: [50, 100, 200]}
  training.label_smoothing: {values: [0, 0.1], when: {training.batch_size: 50}}
baseline: {training.epochs: 12, optimizer.lr_schedule: constant}
seeds: [0]
confirmation: 3
