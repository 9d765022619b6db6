# Table 1 and Figure 2 of Inoue (arXiv:1905.09788): no dropout, ordinary dropout and 8 samples.
name: table1-imagenet
tags: [multi-sample, table1]
base:
  dataset: {name: imagenet}
  model: {name: vgg16}
  training: {epochs: 83}   # about the paper's 96 million images, with a tenth held out
space:
  dropout.method: {values: [standard, none]}
  dropout.samples: {values: [1, 8], when: {dropout.method: standard}}
seeds: [0, 1, 2]
