defaults:
  - local
  - _self_

wandb: true
