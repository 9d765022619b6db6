# cnn8 with 8 samples under the best recipe of studies/5-fast-recipe.yaml. It beats the error of the
# paper's recipe in under half the time; docs/results.md has the figures.
name: fast
dataset: {name: cifar10, train_limit: 5000, validation: 0.2}
model: {name: cnn8}
dropout: {samples: 8}
optimizer: {lr: 0.006, lr_schedule: one_cycle}
training: {epochs: 14, batch_size: 50, label_smoothing: 0.1}
