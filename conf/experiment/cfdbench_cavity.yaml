# CFDBench's name for the lid speed. Its dam needs nothing but paper_dam.
defaults:
  - paper_cavity
  - _self_

name: cfdbench_cavity
controls: [vel_top, density]
