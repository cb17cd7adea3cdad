defaults:
  - predict_schema
  - common
  - _self_

hydra:
  help:
    header: >-
      latentda predict model=model parameters=points.csv out=fields.nc, or latentda predict calibration=fit out=forecast.csv
