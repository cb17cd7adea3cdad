# One job per task of a sweep. Add your site's hydra.launcher.partition= and account=.
defaults:
  - submitit_slurm

timeout_min: 120
cpus_per_task: 4
mem_gb: 16
array_parallelism: 32
