# A pretrained backbone fine-tuned on 40 images of each class, under each method.
name: fine-tuning
tags: [study]
base:
  dataset: {name: cifar10, train_limit: 1000, validation: 0.6, test_limit: 2000, image_size: 96}
  model: {name: timm/resnet18.a1_in1k, pretrained: true}
  training: {epochs: 8, batch_size: 25}
  resources: {cpus_per_worker: 1}
space:
  dropout.method: {values: [standard, none, dropconnect, malicious]}
  dropout.samples: {values: [1, 8], when: {dropout.method: [standard, dropconnect]}}
seeds: [0, 1, 2, 3]
last_epochs: 3
