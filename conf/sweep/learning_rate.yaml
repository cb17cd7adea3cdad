# @package _global_
# Adam's learning rate in the assimilation, in shares of each control's range.
swept: var.learning_rate
experiment:
  frameworks: [var_cae, var_oacae]
hydra:
  mode: MULTIRUN
  sweep:
    subdir: ${swept}=${experiment.${swept}}
  sweeper:
    params:
      experiment.var.learning_rate: 0.0003,0.003,0.03,0.3
