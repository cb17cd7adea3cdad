defaults:
  - calibrate_schema
  - method: adam
  - logger: local
  - common
  - _self_
  - preset: null

hydra:
  help:
    header: >-
      latentda calibrate model=model observations.path=probes.csv observations.noise_std=0.01 known='{density:120}' out=fit
