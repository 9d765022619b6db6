# 8 samples without views, against a batch repeated 8 times and against 8 samples with views.
name: repeats-and-views
tags: [study]
base:
  dataset: {name: cifar10, train_limit: 2000, validation: 0.5, test_limit: 2000}
  model: {name: cnn8}
  dropout: {views: false}
  training: {epochs: 12}
  resources: {cpus_per_worker: 1}
space:
  dropout.samples: {values: [1, 8]}
  dropout.views: {values: [false, true], when: {dropout.samples: 8}}
  training.batch_repeats: {values: [1, 8], when: {dropout.samples: 1}}
baseline: {dropout.samples: 8}
seeds: [0, 1, 2]
last_epochs: 3
confirmation: 0
