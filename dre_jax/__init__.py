"""Train models whose explanations hold at a new site, and measure whether they do."""

import lazy_loader

# The public names are listed in `__init__.pyi` and imported on first use, so that `dre --help`
# and a notebook that only explains do not wait for Grain, Orbax or matplotlib.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
