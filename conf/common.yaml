# Results go to `out`, so Hydra keeps no files of its own.
defaults:
  - override hydra/job_logging: none
  - _self_

hydra:
  output_subdir: null
  run:
    dir: outputs/${hydra.job.config_name}/${now:%Y-%m-%d_%H-%M-%S}
  help:
    template: |
      ${hydra.help.header}

      Choices:

      $APP_CONFIG_GROUPS
      Keys and their defaults; set any as key=value, or sweep with --multirun key=a,b:

      $CONFIG
