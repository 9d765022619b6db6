# From 1 to 64 samples, on a model that is small enough to try them all.
name: samples-mlp
tags: [study]
base:
  dataset: {name: cifar10, train_limit: 6000, validation: 0.5, augment: {crop: false, flip: false}}
  model: {name: mlp}
  training: {epochs: 40}
  resources: {cpus_per_worker: 1}
space:
  dropout.method: {values: [standard, none]}
  dropout.samples: {values: [1, 2, 4, 8, 16, 32, 64], when: {dropout.method: standard}}
seeds: [0, 1, 2, 3]
last_epochs: 10
confirmation: 0
