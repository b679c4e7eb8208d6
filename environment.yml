# From the project's folder: micromamba create -f environment.yml
name: cmst
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .
