defaults:
  - evaluate_schema
  - method: adam
  - logger: local
  - common
  - _self_
  - preset: null

hydra:
  help:
    header: >-
      latentda evaluate model=model data.path=unseen.nc observations.positions=xy.csv observations.noise_std=0.01
