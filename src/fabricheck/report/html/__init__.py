"""Self-contained HTML pages: no script, no network request."""

from fabricheck.report.html.pages import run_page, topology_page

__all__ = ["run_page", "topology_page"]
