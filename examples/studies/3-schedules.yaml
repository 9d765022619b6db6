# Malicious dropout under its five schedules and both scopes, against ordinary dropout and none.
# Without augmentation the model overfits within a few epochs, so dropout has something to do.
name: schedules-and-scopes
tags: [study]
base:
  dataset: {name: cifar10, train_limit: 8000, validation: 0.5, augment: {crop: false, flip: false}}
  model: {name: poster_cnn}
  training: {epochs: 16}
  resources: {cpus_per_worker: 1}
space:
  dropout.method: {values: [standard, none, malicious]}
  dropout.schedule.kind: {values: [static, random, forward_annealing, reverse_annealing, periodic]}
  dropout.scope: {values: [example, batch]}
seeds: [0, 1, 2, 3, 4]
last_epochs: 3
