# The oldest versions that pyproject.toml allows, for ./dev oldest. A test keeps the two in step.
name: narrowcast-oldest
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.10
  - numpy=1.26
  - pytorch-cpu=2.7 # PyPI's would bring gigabytes of CUDA.
  - pip
  - pip:
      - grpcio==1.60.0
      - ml_dtypes==0.5.0
      - protobuf==4.25.0
      - tqdm==4.60.0
      # Only the tests need these.
      - array-api-strict
      - gfloat
      - huggingface_hub
      - hypothesis
      - pandas
      - psutil
      - pytest
      - safetensors
      - transformers
