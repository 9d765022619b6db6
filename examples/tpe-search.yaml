# Let TPE tune malicious dropout, with ASHA pruning poor configurations early.
name: tpe-search
base:
  dataset: {name: cifar10}
  model: {name: poster_cnn}
  dropout: {method: malicious}
  training: {epochs: 32}
space:
  dropout.schedule.kind: {values: [static, forward_annealing, periodic]}
  dropout.schedule.rho: {log_uniform: ["0.05%", "5%"]}
  dropout.schedule.period: {integers: [2, 16]}
  dropout.scope: {values: [example, batch]}
search: tpe
trials: 40
stop_early: asha
time_limit: 12h
seeds: [0, 1]
confirmation: 5
baseline: {dropout.method: standard}
