# Figure 7 of Inoue (arXiv:1905.09788): M samples against ordinary dropout on a batch repeated M times.
# The paper's text names no data set and no M for this figure; these are our choices.
name: figure7-repeats
tags: [multi-sample, figure7]
base:
  dataset: {name: cifar10}
  model: {name: cnn8}
  dropout: {views: false}
  training: {epochs: 2000}
space:
  dropout.samples: {values: [1, 2, 4, 8]}
  training.batch_repeats: {values: [1, 2, 4, 8], when: {dropout.samples: 1}}
seeds: [0, 1, 2]
last_epochs: 200
