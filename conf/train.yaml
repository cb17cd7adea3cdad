defaults:
  - train_schema
  - surrogate: auto
  - logger: local
  - common
  - _self_

hydra:
  help:
    header: >-
      latentda train data.path=runs.nc out=model
