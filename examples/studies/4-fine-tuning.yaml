# A pretrained backbone fine-tuned on 20 images of each class, under each method.
name: fine-tuning
tags: [study]
base:
  dataset: {name: cifar10, train_limit: 400, validation: 0.5, test_limit: 1000, image_size: 64}
  model: {name: timm/resnet18.a1_in1k, pretrained: true}
  training: {epochs: 10, batch_size: 25}
  resources: {cpus_per_worker: 1}
space:
  dropout.method: {values: [standard, none, dropconnect, malicious]}
  dropout.samples: {values: [1, 8], when: {dropout.method: [standard, dropconnect]}}
seeds: [0, 1, 2]
last_epochs: 3
