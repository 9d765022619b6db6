# The five ρ schedules of Maris and Pashayev's poster, against ordinary dropout and none.
# The poster gives no ρ and no number of epochs; these are our choices.
name: schedules-poster-cnn
tags: [malicious]
base:
  dataset: {name: cifar10}
  model: {name: poster_cnn}
  training: {epochs: 50}
space:
  dropout.method: {values: [standard, none, malicious]}
  dropout.schedule.kind: {values: [static, random, forward_annealing, reverse_annealing, periodic]}
  dropout.schedule.rho: {values: ["0.1%", "1%"]}
seeds: [0, 1, 2]
