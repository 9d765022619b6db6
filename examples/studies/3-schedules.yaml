# Malicious dropout under its five schedules and both scopes, against ordinary dropout and none.
name: schedules-and-scopes
tags: [study]
base:
  dataset: {name: cifar10, train_limit: 3000, validation: 0.3333}
  model: {name: poster_cnn}
  training: {epochs: 30}
  resources: {cpus_per_worker: 1}
space:
  dropout.method: {values: [standard, none, malicious]}
  dropout.schedule.kind: {values: [static, random, forward_annealing, reverse_annealing, periodic]}
  dropout.scope: {values: [example, batch]}
seeds: [0, 1, 2]
last_epochs: 5
