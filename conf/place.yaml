defaults:
  - place_schema
  - common
  - _self_

hydra:
  help:
    header: >-
      latentda place model=model count=8 observations.noise_std=0.01 out=sensors.csv
