# conda-forge supplies Python; PyMC 6 and the project come through pip.
name: partialbayes
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[samplers,notebooks]
      - jupyterlab
