defaults:
  - train_schema
  - surrogate: oacae
  - logger: local
  - common
  - _self_

hydra:
  help:
    header: >-
      latentda train data.path=runs.nc surrogate=oacae out=model
