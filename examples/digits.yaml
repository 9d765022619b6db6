# Multi-sample dropout on scikit-learn's digits. It takes seconds, and downloads nothing.
name: digits-8-samples
dataset: {name: digits}
model: {name: mlp}
dropout: {samples: 8}
training: {epochs: 20}
