# conda env create -f environment.yml && conda activate leukemia-study
name: leukemia-study
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - nodejs>=20 # npm fetches the browser page's runtime
  - pip
  - pip:
      - --editable .[dev] # the dependency list is in pyproject.toml
