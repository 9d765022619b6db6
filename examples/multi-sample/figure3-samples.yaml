# Figures 3 and 4 and Table 2 of Inoue (arXiv:1905.09788): error and time against the sample count.
name: figure3-samples
tags: [multi-sample, figure3]
base:
  dataset: {name: cifar100}
  model: {name: cnn8}
  training: {epochs: 2000}
space:
  dropout.samples: {values: [1, 2, 4, 8, 16, 32, 64]}
seeds: [0, 1, 2]
last_epochs: 200
