defaults:
  - simulate_schema
  - flow: cavity
  - common
  - _self_

hydra:
  help:
    header: >-
      latentda simulate flow=cavity cases=96 out=cavity.nc
