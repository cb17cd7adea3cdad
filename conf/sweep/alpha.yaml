# @package _global_
# The weight of the observable head's loss. At 0 the OACAE is the CAE.
swept: oacae.alpha
experiment:
  frameworks: [var_oacae]
hydra:
  mode: MULTIRUN
  sweep:
    subdir: ${swept}=${experiment.${swept}}
  sweeper:
    params:
      experiment.oacae.alpha: 0,0.005,0.05,0.5
