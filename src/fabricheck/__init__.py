"""Is this GPU cluster's network ready for distributed training?

The public API is the names in `fabricheck.public`, available from here. They load on first use, so that
the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fabricheck.model.version import VERSION

__version__ = VERSION

if TYPE_CHECKING:
    from fabricheck.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # Python also asks here for submodules and special names, which must not load the API.
        if name == "__all__" or name[:1].isupper() or name in ("bench", "check", "judge", "load_run"):
            return getattr(import_module("fabricheck.public"), name)
        raise AttributeError(f"module 'fabricheck' has no attribute {name!r}")
