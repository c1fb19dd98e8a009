"""Text summaries, tables, figures and HTML pages, rendered from computed results."""

import lazy_loader

# `dj.plots` resolves to this attribute. It imports matplotlib, which is slow.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["plots"])
