# Sample counts and dropout ratios on 8x8 digits. It needs no download and no GPU.
name: digits-sweep
base:
  dataset: {name: digits}
  model: {name: mlp}
  training: {epochs: 5}
space:
  dropout.samples: {values: [1, 8]}
  dropout.ratios: {values: [0.2, 0.5]}
seeds: [0, 1, 2]
baseline: {dropout.samples: 1, dropout.ratios: 0.2}
