# The five ρ schedules of Maris and Pashayev's poster, against ordinary dropout and none.
# The poster gives no ρ and no number of epochs; these are our choices.
name: schedules-squeezenet
tags: [malicious]
base:
  dataset: {name: imagenet}
  model: {name: squeezenet}
  training: {epochs: 90}
space:
  dropout.method: {values: [standard, none, malicious]}
  dropout.schedule.kind: {values: [static, random, forward_annealing, reverse_annealing, periodic]}
  dropout.schedule.rho: {values: ["0.5%", "2%"]}
seeds: [0, 1, 2]
