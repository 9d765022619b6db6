# Figure 6 of Inoue (arXiv:1905.09788): 8 samples with and without the flipped and padded views.
# The paper's text names no data set for this figure; CIFAR-10 is our choice.
name: figure6-views
tags: [multi-sample, figure6]
base:
  dataset: {name: cifar10}
  model: {name: cnn8}
  training: {epochs: 2000}
space:
  dropout.samples: {values: [1, 8]}
  dropout.views: {values: [false, true]}
seeds: [0, 1, 2]
last_epochs: 200
