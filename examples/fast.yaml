# cnn8 with 8 samples under the best short recipe that studies/5-fast-recipe.yaml found.
# docs/results.md says how near it comes to the paper's recipe.
name: fast
dataset: {name: cifar10, train_limit: 3000, validation: 0.2, test_limit: 3000}
model: {name: cnn8}
dropout: {samples: 8}
optimizer: {lr: 1e-3, lr_schedule: one_cycle}
training: {epochs: 5, batch_size: 50}
