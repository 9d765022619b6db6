# Does multi-sample dropout beat tuned ordinary dropout on 8x8 digits? A pilot chooses the length,
# a race over seeds chooses the two sides, and fresh seeds decide. It needs no download and no GPU.
name: digits-race
base:
  dataset: {name: digits}
  model: {name: mlp}
baseline:
  - {dropout.method: none}
  - {dropout.ratios: 0.1}
  - {dropout.ratios: 0.3}
  - {dropout.ratios: 0.5}
space:
  dropout.samples: {values: [8]}
  dropout.ratios: {values: [0.1, 0.3, 0.5]}
seeds: auto
budget: 2m
