# Does every model learn under every method, with nothing but the defaults? Chance is 90% error.
name: defaults
tags: [study]
base:
  dataset: {name: cifar10, train_limit: 6000, validation: 0.1667, test_limit: 1000}
  training: {epochs: 3}
  resources: {cpus_per_worker: 1}
space:
  model.name: {values: [cnn8, poster_cnn, mlp, vgg16, squeezenet, timm/resnet18]}
  dropout.method: {values: [standard, none, dropconnect, malicious]}
