# @package _global_
# The assimilation of the paper: a diagonal R, with start and background at the training mean.
defaults:
  - override /method: plain_adam

cost: plain
