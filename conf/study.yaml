defaults:
  - study_schema
  - experiment: paper
  - logger: local
  - common
  - _self_
  - sweep: null

hydra:
  help:
    header: >-
      latentda study experiment=paper_dam data.path=dam.nc out=paper, and with sweep=alpha for a sweep
