# @package _global_
# R against B: B stays the training covariance, and R grows with the square of this value.
swept: observation_std
experiment:
  frameworks: [enkf_pod_gpr, var_cae, var_oacae]
hydra:
  mode: MULTIRUN
  sweep:
    subdir: ${swept}=${experiment.${swept}}
  sweeper:
    params:
      experiment.observation_std: 0.01,0.1,1,10,100
