defaults:
  - inspect_schema
  - common
  - _self_

hydra:
  help:
    header: >-
      latentda inspect data.path=runs.nc
