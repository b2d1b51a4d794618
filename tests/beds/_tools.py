"""Where `install.sh` puts the programs that Debian lacks."""

import os
from pathlib import Path

TOOLS = Path(os.environ.get("BED_TOOLS", "/var/tmp/fabricheck-beds"))
