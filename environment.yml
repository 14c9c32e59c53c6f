# conda env create -f environment.yml && conda activate augmentation-course
name: augmentation-course
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - pytorch>=2.11
  - torchvision>=0.26
  - numpy>=1.26
  - pillow>=10.1
  - cloudpickle>=3.0
  - numba>=0.60
  - lazy-loader>=0.4
  - kornia>=0.8.2
  - kornia-rs>=0.1.9  # kornia requires it, but its conda package accepts an older one
  - matplotlib-base>=3.8
  - jupyterlab>=4.2
  - scikit-image>=0.22
  - ipywidgets  # without it, importing kornia 0.8 prints a warning in every notebook
  - psutil>=5.9
  - nbclient>=0.10
  - pytest>=8
  - nbval>=0.11
  - hypothesis>=6.100
  - jupytext>=1.16
  - pytest-xdist>=3.6
  - lightning>=2.5
  - hatchling>=1.27
  - sphinx>=8
  - myst-nb>=1.3
  - furo>=2024.8.6
  - ruff>=0.8
  - mypy>=1.13
  - pip
  - pip:
      - accelerate>=1.16
      - torchdata>=0.11
      - --editable .
