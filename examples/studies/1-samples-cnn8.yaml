# Do 8 samples train faster than ordinary dropout, and end better? As in the paper, a run's error is
# the mean of its last epochs. There are only two comparisons, so the time goes into seeds.
name: samples-cnn8
tags: [study]
base:
  dataset: {name: cifar10, train_limit: 3000, validation: 0.3333, test_limit: 5000}
  model: {name: cnn8}
  training: {epochs: 40}
  resources: {cpus_per_worker: 1}
space:
  dropout.method: {values: [standard, none]}
  dropout.samples: {values: [1, 8], when: {dropout.method: standard}}
seeds: [0, 1, 2, 3]
last_epochs: 10
confirmation: 0
