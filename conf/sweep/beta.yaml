# @package _global_
# The weight of the regressor's loss in the latent space.
swept: oacae.beta
experiment:
  frameworks: [var_oacae]
hydra:
  mode: MULTIRUN
  sweep:
    subdir: ${swept}=${experiment.${swept}}
  sweeper:
    params:
      experiment.oacae.beta: 0,0.1,1,10
