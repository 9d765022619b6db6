# Figure 5 of Inoue (arXiv:1905.09788): ordinary dropout and 8 samples, at six dropout ratios.
name: figure5-ratios
tags: [multi-sample, figure5]
base:
  dataset: {name: cifar10}
  model: {name: cnn8}
  training: {epochs: 2000}
space:
  dropout.samples: {values: [1, 8]}
  dropout.ratios:
    values: [[0.1, 0.1], [0.25, 0.25], [0.4, 0.3], [0.5, 0.5], [0.75, 0.75], [0.9, 0.9]]
seeds: [0, 1, 2]
last_epochs: 200
