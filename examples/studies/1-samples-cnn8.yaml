# Do 8 samples train faster than ordinary dropout, and end better? 1,000 images overfit in minutes.
name: samples-cnn8
tags: [study]
base:
  dataset: {name: cifar10, train_limit: 1500, validation: 0.3333, test_limit: 3000}
  model: {name: cnn8}
  training: {epochs: 30}
  resources: {cpus_per_worker: 1}
space:
  dropout.method: {values: [standard, none]}
  dropout.samples: {values: [1, 8], when: {dropout.method: standard}}
seeds: [0, 1, 2]
last_epochs: 5
