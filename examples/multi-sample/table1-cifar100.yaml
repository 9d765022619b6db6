# Table 1 and Figure 2 of Inoue (arXiv:1905.09788): no dropout, ordinary dropout and 8 samples.
name: table1-cifar100
tags: [multi-sample, table1]
base:
  dataset: {name: cifar100}
  model: {name: cnn8}
  training: {epochs: 2000}
space:
  dropout.method: {values: [standard, none]}
  dropout.samples: {values: [1, 8], when: {dropout.method: standard}}
seeds: [0, 1, 2]
last_epochs: 200
